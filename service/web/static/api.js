// Calls to the service. Addresses are relative, so that it may stand behind a proxy's prefix.

import { byId } from "./dom.js";

const KEY = "aminet-key";
const PATIENCE_MS = 30_000;
let asking = null;

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

export const modelPath = (name, rest = "") => `models/${encodeURIComponent(name)}${rest}`;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** The entered patients go with it. */
export function forgetKey() {
  sessionStorage.clear();
  location.reload();
}

/** Several refused calls wait for one dialog. False if it was dismissed. */
function askForKey() {
  const dialog = byId("key-dialog");
  asking ??= new Promise((resolve) => {
    byId("key-refused").hidden = !hasKey();
    dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) sessionStorage.setItem(KEY, byId("key").value.trim());
      byId("key").value = "";
      byId("forget-key").hidden = !hasKey();
      asking = null;
      resolve(given);
    };
    dialog.showModal();
  });
  return asking;
}

/** The response's JSON or text. Whatever goes wrong is a Refusal. */
export async function call(path, body, method = body ? "POST" : "GET") {
  const key = sessionStorage.getItem(KEY);
  let response, content;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: {
        "Content-Type": "application/json",
        ...(key && { Authorization: `Bearer ${key}` }),
      },
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    content = await (isJson ? response.json() : response.text());
  } catch {
    throw new Refusal({ detail: "The service did not answer." });
  }
  if (response.ok) return content;
  if (response.status === 401 && (key !== sessionStorage.getItem(KEY) || (await askForKey()))) {
    return call(path, body, method);
  }
  throw new Refusal(
    content.detail ? content : { detail: `The service answered ${response.status}.` },
  );
}

/** Starts a task, and gives it a way to ask whether a later one has started since. */
export function turns() {
  let latest = 0;
  return () => {
    const mine = ++latest;
    return () => mine === latest;
  };
}
