"""Jobs on a Dask cluster. One whose worker dies is run again on another.

Jobs run on local cores (`--jobs N`), or on Dask with `--scheduler tcp://HOST:8786`. `fit
--scheduler` trains its folds and its final model there, unless `--folds` is 0. For a history they
get patients' events.

Each worker needs the same version of `aminet[train]`, and for equal results the same kind of
processor. Keep the cluster on a private network: the workers get patients' findings, and Dask
trusts whoever can reach it.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, as_completed, get_worker

from aminet.errors import AminetError
from training.runtime.progress import News, Progress

CONNECT_SECONDS = 10


def on_cluster(
    address: str, work: Callable[..., Any], data: object, jobs: Sequence[object], progress: Progress
) -> Iterator[Any]:
    """`work(data, number, job)` for each job, in the order in which they finish."""
    with _connect(address) as client:
        progress.say(f"on {len(client.nthreads())} workers; jobs wait while there is none")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a task, not scattered, so that the scheduler can make it again if workers die.
            shared = client.submit(pickle.loads, pickle.dumps(data))
        futures = [client.submit(work, shared, *each, pure=False) for each in enumerate(jobs)]
        try:
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
        except (KilledWorker, CancelledError):
            raise AminetError(
                "The scheduler went away, or a job killed every worker that tried it. Run the "
                "command again."
            ) from None
        except ModuleNotFoundError as error:
            raise AminetError(
                f"A worker lacks {error.name}. Install aminet[train] there."
            ) from None


@contextmanager
def cluster_news(address: str, hear: Callable[[News], None]) -> Iterator[Callable[[News], None]]:
    """A way for the cluster's workers to send news here."""
    topic = f"aminet-{uuid4()}"
    with _connect(address) as client:
        client.subscribe_topic(topic, lambda event: hear(News(*event[1]["news"])))
        yield partial(_publish, topic)


def _publish(topic: str, news: News) -> None:
    get_worker().log_event(topic, {"news": list(news)})


def _connect(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError):
        raise AminetError(f"--scheduler: no Dask scheduler answers at {address}.") from None
