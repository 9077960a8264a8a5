// A prediction, or why there is none. No earlier number is ever left standing as the current one.

import { bar, byId, card, empty, failure, fine, html, measure } from "./dom.js";
import { notice, show, table, track } from "./dom.js";
import { riskPlot } from "./plots.js";
import { percent, share, signed } from "./words.js";

const MOST_CLASSES = 6;
const REASONS = {
  unknown_name: "is not a name that this model knows",
  unknown_state: "was never present in this model's training",
  unknown_category: "has a value that this model has not seen",
  needs_value: "needs a value",
  not_used: "is not used by this model",
};

const unadded = html("p", { class: "notice warning", hidden: "" });
let gist = "";

function settle(summary, ...children) {
  show(byId("result"), children).setAttribute("aria-busy", false);
  byId("result").inert = false;
  byId("stale").hidden = true;
  show(byId("announcement"), summary);
  showGist(summary);
}

function showGist(summary) {
  gist = summary;
  show(byId("glance"), gist, " ", html("b", {}, unadded.textContent)).hidden = !gist;
}

/** The old result is blurred past reading, and keeps its place so that the page holds still. */
export function showPending() {
  byId("result").setAttribute("aria-busy", true);
  byId("result").inert = true;
  byId("stale").hidden = false;
  show(byId("announcement"));
  showGist("Scoring…");
}

/** `texts` may be complaints, and are not scored. `setAside` are those that the user dismissed. */
export function showUnscored(texts, setAside = []) {
  const words = [...texts, ...setAside].map((text) => `“${text}” is not added, so it is not scored.`).join(" ");
  show(unadded, words).hidden = !words;
  showGist(gist);
}

const titleOf = ({ classes, title, within }) =>
  classes.length ? `Likeliest diagnosis ${within}`.trim() : `Risk of ${title}`;

export function showEmpty(model) {
  const hint = empty("Add a finding, or load an example.");
  settle("", card(titleOf(model), hint));
}

export function showRefusal(error, correction, retry) {
  const mayPass = ![403, 422].includes(error.problem?.status);
  settle(
    `No prediction. ${error.message}`,
    card(
      "No prediction",
      mayPass ? failure(error, retry) : notice("error", error.message),
      unknowns(error.problem?.unknown ?? [], correction),
    ),
  );
}

/** `version` describes the one that answered, which may have replaced `model` meanwhile. */
export function showAnswer(answer, version, model, correction, _sent) {
  const { target, probability, flagged, probabilities, interval, differential } = answer;
  // The banner says so, unless the version has changed since the page was opened.
  const warnings = answer.warnings.filter(({ code }) => code !== "demo_model" || !model.demo);
  const doubtful = warnings.filter(({ code }) => code === "value_out_of_range");
  const verdict = flagged ? "Flagged: at or above the threshold" : "Below the threshold";
  const check = doubtful.length > 0 && `Check ${doubtful.map((w) => w.finding).join(", ")} first`;
  const cautions = warnings.length + answer.unknown.length;
  const title = titleOf(version);
  const range = interval ? ` (${interval.map(percent).join(" to ")})` : "";
  const summary = [
    check,
    `${title}: ${probabilities ? `${target}, ` : ""}${percent(probability)}${range}`,
    !probabilities && !check && verdict,
    differential?.length > 1 && `${differential.length} in the differential`,
    cautions && `Warnings: ${cautions}`,
  ];
  settle(
    `${summary.filter(Boolean).join(". ")}.`,
    card(
      title,
      html(
        "p",
        { class: "headline" },
        html("strong", { id: "probability" }, percent(probability)),
        probabilities && html("span", { class: "pill" }, target),
        check && html("span", { class: "pill doubt" }, check),
        !probabilities && !check && html("span", { class: `pill ${flagged ? "bad" : ""}` }, verdict),
      ),
      unadded,
      unknowns(answer.unknown, correction),
      warnings.length > 0 && cautionList([...new Set([...doubtful, ...warnings])]),
      probabilities ? classes(answer) : gauge(answer),
      interval && howSure(interval),
    ),
    answer.risks?.length > 1 && curve(answer.risks, version.risk_spans),
    card(
      "What leads to it",
      weights(answer.findings),
      fine(
        answer.attention_kind === "gated"
          ? "Attention is the weight that the model's gate gives a finding. "
          : "In this older version, attention is only each contribution's share of them all. ",
        `A contribution raises or lowers the log-odds of ${target}. `,
        "Both describe the model, not what a treatment would do.",
      ),
      fine(`${answer.model}@${answer.version}`),
    ),
  );
}

function cautionList(warnings) {
  const items = warnings.map(({ message }) => html("li", {}, message));
  return html("div", { class: "notice warning" }, html("ul", {}, items));
}

function howSure([low, high]) {
  return html(
    "div",
    { id: "interval" },
    html("p", {}, "95% interval: ", html("b", {}, `${percent(low)} to ${percent(high)}`)),
    fine(
      "The true risk of patients like this one is likely to lie in this range. It allows for ",
      "chance in the training sample and for the model's own misfit. It does not allow for ",
      "another hospital, for findings that were not recorded, or for wrong entries.",
    ),
  );
}

function gauge({ probability, interval, threshold, flagged, base_rate: rate }) {
  const mark = (kind, label, at) =>
    html(
      "span",
      { class: `mark ${kind}`, style: `--at:${100 * at}%` },
      html("span", {}, `${label} ${percent(at)}`),
    );
  return html(
    "div",
    { class: "gauge" },
    mark("above", "Threshold", threshold),
    track(
      bar(flagged ? "up" : "down", 0, probability),
      interval && bar("range", interval[0], interval[1] - interval[0]),
    ),
    mark("below", "Cohort's rate", rate),
  );
}

function curve(risks, spans) {
  const rows = risks.map(({ probability }, i) => [spans[i], percent(probability)]);
  return card(
    "Risk over time",
    html("div", { class: "over-time" }, riskPlot(risks, spans), table("", ["Within", "Risk"], rows)),
    fine(`The threshold applies to the risk within ${spans.at(-1)} only.`),
  );
}

function classes({ probabilities, differential, target, base_rate: rate }) {
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  const shown = Math.max(MOST_CLASSES, differential?.length ?? 0);
  const rest = ranked.slice(shown);
  const others = [`${rest.length} more`, rest.reduce((sum, [, p]) => sum + p, 0)];
  const rows = [...ranked.slice(0, shown), ...(rest.length ? [others] : [])].map(([name, p]) => {
    const isIn = differential?.includes(name);
    const kind = isIn || !differential ? "down" : "training";
    return [isIn ? html("b", {}, name) : name, measure("", percent(p), bar(kind, 0, p))];
  });
  return [
    differential &&
      html(
        "p",
        { id: "differential" },
        `Differential, ${differential.length} of ${ranked.length}: `,
        html("b", {}, differential.join(", ")),
      ),
    table("bars", ["Diagnosis", "Probability"], rows),
    fine(
      differential &&
        "The differential is meant to hold the true diagnosis for 9 in 10 patients who have one " +
          "that this model weighs. ",
      `In the training cohort, ${percent(rate)} had ${target}.`,
    ),
  ];
}

export function weights(findings) {
  // At least 1, so that a slight contribution never fills its bar.
  const widest = 2 * Math.max(1, ...findings.map(({ contribution }) => Math.abs(contribution)));
  const rows = findings.map(({ name, state, value, attention, contribution }) => [
    [name, " ", html("small", {}, value ?? state)],
    measure("", share(attention), bar("plain", 0, attention)),
    measure(
      "",
      signed(contribution),
      bar(
        contribution > 0 ? "up" : "down",
        0.5 + Math.min(contribution, 0) / widest,
        Math.abs(contribution) / widest,
      ),
      html("span", { class: "zero" }),
    ),
  ]);
  return table("bars weights", ["Finding", "Attention", "Contribution"], rows);
}

function unknowns(unknown, correction) {
  return unknown.map(({ name, reason, suggestions, denies = [] }) => {
    const offered = reason === "unknown_name" ? suggestions : [];
    return notice(
      "warning",
      html("strong", {}, name),
      ` ${REASONS[reason]}, and was not scored. `,
      offered.map((each) => correction(name, each)),
      denies.map((each) => correction(name, each, "absent")),
    );
  });
}
