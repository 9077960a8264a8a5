// A prediction from the log, as it was answered. Nothing here is scored or changed.

import { call, modelPath } from "./api.js";
import { setZone } from "./clock.js";
import { byId, card, failure, html, notice, show } from "./dom.js";
import { handover } from "./handover.js";
import { daysInWords, learnVocabulary, linkTo, recordSheet } from "./record.js";
import { explanation, revealButton } from "./result.js";
import { complaintsAmong, groundless, isWithheld, unknownGaps } from "./verdict.js";
import { counted, folded } from "./words.js";

const NOT_KEPT = "The log does not keep text that was left unscored on the page";
const NO_SCOPE =
  "You may not read the prediction log: that needs the scope read. Ask whoever runs this " +
  "service for it, or ask the sender for a copy of the record.";

export const hideLogged = () => (show(byId("record-view")).hidden = true);

/** `query` is the link's. `models` are those served now, which need not include the one in it. */
export async function showLogged(query, models, isCurrent) {
  let children;
  try {
    const id = encodeURIComponent(query.get("prediction").trim());
    const answer = await call(`predictions/${id}`);
    const prediction = await predictionOf(answer, query, models);
    children = view(prediction);
    if (isCurrent()) byId("model").value = answer.model;
  } catch (error) {
    const status = error.problem?.status;
    const why = { 403: NO_SCOPE, 404: error.message }[status];
    const retry = () => showLogged(query, models, isCurrent);
    const said = why ? notice("error", why) : failure(error, retry);
    children = card("This prediction cannot be opened", said);
  }
  if (isCurrent()) show(byId("record-view"), children).hidden = false;
}

async function predictionOf(answer, query, models) {
  const { request: sent, origin, caller, as_of: asOf } = answer;
  const served = models.find(({ name }) => name === answer.model);
  setZone(served?.timezone);
  const left = leftOnPage(query);
  const gaps = [...leftGaps(left), ...unknownGaps(answer.unknown, sent)];
  const symptoms = new Set((sent.symptoms ?? []).map(folded));
  const notes = [
    !served && "This model is not served now.",
    served && served.version !== answer.version && `Version ${served.version} is active now.`,
  ];
  if (origin === "page" && !left) {
    const why = `may be missing. ${NOT_KEPT}, and this link does not say if there was any`;
    gaps.push({ name: "A complaint", why, holds: true });
  }
  return {
    ...{ answer, sent, origin, caller, asOf, gaps, notes },
    version: await versionOf(answer),
    isSilent: served?.silent,
    link: linkTo(answer.model, answer.id, left ?? {}),
    // A system's record is full of codes and columns that are nobody's complaint.
    isRevealed:
      origin !== "page" &&
      !complaintsAmong(gaps).some(({ name, entry }) => !entry || symptoms.has(folded(name))),
  };
}

/** Null where the link does not say, as when it was cut short or made from the id alone. */
function leftOnPage(query) {
  const [unscored, aside] = [query.get("unscored"), query.get("aside")];
  return [unscored, aside].every((each) => /^\d+$/.test(each)) ? { unscored, aside } : null;
}

function leftGaps(left) {
  const gap = (number, how, holds) =>
    number > 0 && {
      name: counted(Number(number), "piece") + " of text",
      why: `${how} on the sender's page. ${NOT_KEPT}, so ask the sender`,
      holds,
    };
  const gaps = [gap(left?.unscored, "went unscored", true), gap(left?.aside, "got set aside", false)];
  return gaps.filter(Boolean);
}

/** A version that is gone is described by its answer alone. */
async function versionOf({ model, version, target, probabilities, risks, horizon_days: days }) {
  const path = (rest) => modelPath(model, `${rest}?version=${encodeURIComponent(version)}`);
  try {
    const detail = await call(path(""));
    learnVocabulary(await call(path("/vocabulary")));
    return detail;
  } catch {
    const within = days ? `within ${daysInWords(days)}` : "";
    return {
      classes: Object.keys(probabilities ?? {}),
      title: `${target} ${within}`.trim(),
      within,
      risk_spans: risks?.map((risk) => daysInWords(risk.days)),
    };
  }
}

function view(prediction) {
  const { answer, version, gaps } = prediction;
  const toggle = () => {
    show(byId("record-view"), view({ ...prediction, isRevealed: !prediction.isRevealed }));
    byId("record-view").querySelector(".reveal").focus();
  };
  const mayToggle = complaintsAmong(gaps).length > 0 && !groundless(answer);
  return [
    html(
      "div",
      { class: "record-tools" },
      notice("info", "From the log, as it was answered then. It is not scored again."),
      handover(prediction),
      mayToggle && revealButton(prediction.isRevealed, toggle),
    ),
    html("div", { class: "card" }, recordSheet(prediction)),
    !isWithheld(prediction) &&
      html("div", { class: "record-more" }, explanation(answer, version, gaps)),
  ];
}
