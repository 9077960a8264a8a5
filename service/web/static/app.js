// The frame of the page. The address alone says which model and which view are shown.

import { showCautions } from "./about.js";
import { isEnded, isSignedIn, may, showCaller } from "./access.js";
import { call, modelPath, turns } from "./api.js";
import { setZone } from "./clock.js";
import { byId, failure, html, ignoreRepeats, notice, show } from "./dom.js";
import { stopHealth, watchHealth } from "./health.js";
import { hideLogged, showLogged } from "./logged.js";
import { startPatient } from "./patient.js";
import { learnVocabulary } from "./record.js";
import { showReport } from "./report.js";
import { chooseWard, lastWorklist, stopWorklist, watchWorklist } from "./worklist.js";

const CHECK_MS = 30_000;
const takeTurn = turns();
let models = null;
let model = null;

async function showView() {
  const [, place, version] = /^#(health|report)(?:\/([\w.-]+))?$/.exec(location.hash) ?? [];
  const view = place ? "health" : location.hash === "#worklist" ? "worklist" : "patient";
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${view}` ? "page" : "false");
  }
  for (const each of ["patient", "worklist", "health"]) {
    byId(`${each}-view`).hidden = !model || view !== each;
  }
  if (model && view === "worklist") watchWorklist(model);
  else stopWorklist();
  if (!model || !place) return stopHealth();
  const { name } = model;
  let shown = version ?? model.version;
  const followPromotion = (active) => {
    if (!version && active !== shown) showReport(name, (shown = active));
  };
  await Promise.all([watchHealth(name, followPromotion), showReport(name, shown)]);
  if (place === "report") byId("report-title").scrollIntoView();
}

/** A demo of one risk points to the demo of several diagnoses, which shows a consultation best. */
function invitation() {
  const { name } = models.find(({ demo, classes }) => demo && classes.length) ?? {};
  const href = `?model=${encodeURIComponent(name)}`;
  const link = html("a", { href }, `Try a consultation with ${name}`);
  return name && notice("info", link, ": answer its questions, and watch the differential narrow.");
}

function showModel(chosen, ...trouble) {
  model = chosen;
  document.title = model ? `${model.name} · aminet` : "aminet";
  showCautions(model);
  show(byId("invitation"), model?.demo && !model.classes.length && invitation());
  show(byId("trouble"), trouble);
  showView();
}

const addressOf = (name) => `?model=${encodeURIComponent(name)}${location.hash}`;

async function followAddress() {
  if (isEnded()) return;
  const isCurrent = takeTurn();
  // Only what was asked for or is the default: a real patient must not fall through to a demo.
  const wanted = () =>
    new URLSearchParams(location.search).get("model") ??
    (may("predict") ? null : lastWorklist(models)) ??
    models.find((m) => m.default)?.name;
  const query = new URLSearchParams(location.search);
  // A view's link keeps the query, and leads away from the logged prediction.
  const isLogged = query.get("prediction")?.trim() && !location.hash;
  if (model && model.name === wanted() && !isLogged) return showView();
  hideLogged();
  showModel(null);
  try {
    showCaller(await call("me"));
    let unloadable;
    ({ models, unloadable } = await call("models"));
    if (!isCurrent()) return;
    const name = wanted();
    if (query.has("ward")) chooseWard(name, query.get("ward"));
    const isServed = models.some((each) => each.name === name);
    show(
      byId("model"),
      html("option", { value: "", hidden: "" }, "Choose…"),
      unloadable.map((value) => html("option", { value }, `${value} (not loaded)`)),
      models.map(({ name: value, demo, silent }) =>
        html("option", { value }, value, demo && " (demo)", silent && " (silent trial)"),
      ),
    ).value = isServed || unloadable.includes(name) ? name : "";
    if (isLogged) {
      byId("model").value = "";
      document.title = "Logged prediction · aminet";
      document.querySelector('nav [aria-current="page"]').setAttribute("aria-current", false);
      return await showLogged(query, models, isCurrent);
    }
    if (unloadable.includes(name)) await call(modelPath(name)); // Its refusal says what to do.
    if (!models.length) throw new Error("No model is served yet.");
    if (!isServed) {
      const missing = name && `No model named “${name}” is served. `;
      return showModel(null, notice(name ? "warning" : "info", missing, "Choose a model to begin."));
    }
    const isNurse = may("worklist") && !may("predict") && !may("read");
    history.replaceState(null, "", addressOf(name) + (isNurse && !location.hash ? "#worklist" : ""));
    const [detail, vocabulary] = await Promise.all([
      call(modelPath(name)),
      call(modelPath(name, "/vocabulary")),
    ]);
    if (!isCurrent()) return;
    setZone(detail.timezone);
    learnVocabulary(vocabulary);
    startPatient(detail, vocabulary);
    showModel(detail);
  } catch (error) {
    if (isCurrent()) showModel(null, failure(error, followAddress));
  }
}

byId("model").addEventListener("change", ({ target }) => {
  history.pushState(null, "", addressOf(target.value).replace(/#report.*/, "#health"));
  followAddress();
});
// The sign-in may have ended, or someone else have signed in in another tab.
const checkCaller = () => isSignedIn() && call("me").then(showCaller, () => {});
addEventListener("focus", checkCaller);
setInterval(checkCaller, CHECK_MS);
addEventListener("popstate", followAddress);
// A page that the browser kept whole may be behind what this tab has entered since.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
ignoreRepeats();
followAddress();
