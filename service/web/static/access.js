// Who uses the page: the holder of a key, or a person whom oauth2-proxy has signed in.

import { byId, html, show } from "./dom.js";

const KEY = "aminet-key";
const PERSON = "aminet-person";
const SIGN_OUT_MS = 5000;
const tabs = new BroadcastChannel("aminet");
let hasEnded = false;
let asking = null;
let caller = null;

/** The latest answer of `/me`. */
export const currentCaller = () => caller;

export const may = (scope) => caller?.scopes.includes(scope) ?? false;

export const storedKey = () => sessionStorage.getItem(KEY);

/** Nothing of a patient outlasts the key, or the person. */
function empty() {
  hasEnded = true;
  sessionStorage.clear();
  dispatchEvent(new Event("emptied"));
  for (const dialog of document.querySelectorAll("dialog:not(#sign-in-dialog)")) dialog.remove();
  show(document.querySelector("main"));
  document.title = "aminet";
}

function forget() {
  empty();
  location.reload();
}

export const isEnded = () => hasEnded;

export const isSignedIn = () => sessionStorage.getItem(PERSON) !== null;

/** Shows the answer of `/me`. What one person entered is not left for the next. */
export function showCaller(me) {
  const { kind, name, sub } = (caller = me);
  const before = sessionStorage.getItem(PERSON);
  const isPerson = kind === "person";
  if (before !== null && !(isPerson && before === sub)) return forget();
  if (isPerson) sessionStorage.setItem(PERSON, sub);
  show(byId("person"), isPerson && ["Signed in as ", html("b", {}, name)]);
  byId("sign-out").hidden = !isPerson || storedKey() !== null;
  byId("forget-key").hidden = storedKey() === null;
}

/** After a 401. True once there is something new to try, and false if the dialog was dismissed. */
export function askForAccess(problem) {
  // The proxy's own refusal has no code.
  const hasRunOut = !storedKey() && (!problem.code || isSignedIn());
  // Several refused calls wait for one dialog.
  asking ??= (hasRunOut ? askToSignIn(problem) : askForKey(problem)).finally(() => (asking = null));
  return asking;
}

function answerTo(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function askForKey({ detail }) {
  show(byId("key-refused"), "That key was not accepted. ", detail).hidden = !storedKey();
  const isGiven = await answerTo(byId("key-dialog"));
  if (isGiven) sessionStorage.setItem(KEY, byId("key").value.trim());
  byId("key").value = "";
  byId("forget-key").hidden = storedKey() === null;
  return isGiven;
}

/** It never retries: a call must not be made in the name of whoever signs in next. */
function askToSignIn({ code, reason, detail }) {
  if (!hasEnded) tabs.postMessage("ended");
  empty();
  const here = location.pathname + location.search + location.hash;
  byId("sign-in").href = `oauth2/start?rd=${encodeURIComponent(here)}`;
  show(byId("sign-in-refused"), detail).hidden = !code || reason === "expired";
  show(byId("person"), html("b", {}, "Not signed in"));
  byId("sign-out").hidden = true;
  const dialog = byId("sign-in-dialog");
  if (!dialog.open) dialog.showModal();
  return Promise.resolve(false);
}

/** The service is told first, so that a copy of the proxy's cookie is worth nothing. */
async function signOut(event) {
  event.preventDefault();
  tabs.postMessage("ended");
  empty();
  const signal = AbortSignal.timeout(SIGN_OUT_MS);
  await fetch("sign-out", { method: "POST", signal }).catch(() => {});
  location.assign(event.target.href);
}

tabs.onmessage = ({ data }) => {
  if (data === "ended" && isSignedIn()) {
    hasEnded = true;
    askToSignIn({});
  }
  if (data === "key" && storedKey()) forget();
};
byId("sign-out").addEventListener("click", signOut);
byId("forget-key").addEventListener("click", () => {
  tabs.postMessage("key");
  forget();
});
byId("forget-key").hidden = storedKey() === null;
