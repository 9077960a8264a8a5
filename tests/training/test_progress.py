import io
import os
import pty
import sys

import pytest

from training.cli.command import Forecast, shown_progress
from training.runtime.progress import News, Parts, Progress, Relay
from training.runtime.workers import local_news, on_cores, starting


class Heard(Progress):
    def __init__(self):
        self.stages, self.shares = [], []

    def say(self, news):
        self.stages.append(news)

    def tick(self, news, done=None):
        self.shares.append(done)


def test_the_time_left_follows_the_mean_pace_and_counts_down():
    forecast = Forecast(start=100)
    forecast.reach(0.01, now=101)
    assert forecast.text(now=101) == ""
    forecast.reach(0.25, now=130)
    assert forecast.text(now=130) == "25%, about 1:30 left"
    forecast.reach(None, now=140)
    assert forecast.text(now=140) == "25%, about 1:20 left"
    assert forecast.text(now=900) == "25%, about 0:01 left"


def test_parts_add_up_and_never_go_back():
    parts = Parts(["a", "b"], whole := Heard())
    Relay(0, parts.hear, share=0.8).tick("step", 0.5)
    parts.finish(1)
    parts.hear(News(1, "late", 0.3, is_stage=False))
    assert whole.shares == pytest.approx([0.2, 0.7, 0.7])


def test_workers_that_were_started_early_do_the_jobs_and_are_heard():
    def work(send, number, job):
        Relay(number, send).say(job)
        return os.getpid()

    parts = Parts(["a", "b"], whole := Heard())
    with starting(2, "colorsys"):
        pass
    with local_news(parts.hear) as send:
        pids = list(on_cores(2, work, send, ["één", "two\nlines"]))
    assert os.getpid() not in pids
    assert sorted(whole.stages) == ["a: één", "b: two\nlines"]


def test_an_interruption_while_workers_start_is_passed_on():
    with pytest.raises(KeyboardInterrupt), starting(2, "colorsys"):
        raise KeyboardInterrupt


def test_a_log_gets_few_plain_lines(monkeypatch):
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    with shown_progress() as progress:
        progress.say("first")
        for step in range(501):
            progress.tick("step", step / 1000)
        progress.say("second")
    first, second = log.getvalue().splitlines()
    assert first.endswith("] first")
    assert "second (50%, about " in second


def test_a_terminal_gets_one_bar(monkeypatch):
    screen, device = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with os.fdopen(device, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        with shown_progress() as progress:
            progress.say("first")
            progress.tick("[bold] " + "long " * 40, 0.5)
        shown = ""
        while "\n" not in shown:
            shown += os.read(screen, 2**16).decode(errors="replace")
    os.close(screen)
    assert all(part in shown for part in ("━", "50%, about 0:01 left", "[bold] long"))
    assert shown.count("\n") == 1
