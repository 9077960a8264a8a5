// Calls to the service. Addresses are relative, so that it may stand behind a proxy's prefix.

import { askForAccess, isEnded, storedKey } from "./access.js";

const PATIENCE_MS = 30_000;
const NEVER = new Promise(() => {}); // Once the page has been emptied, no answer may refill it.

export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

export const modelPath = (name, rest = "") => `models/${encodeURIComponent(name)}${rest}`;

/** The response's JSON or text. Whatever goes wrong is a Refusal. */
export async function call(path, body, method = body ? "POST" : "GET") {
  if (isEnded()) return NEVER;
  const key = storedKey();
  let response, content;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: {
        // With this, oauth2-proxy answers 401 rather than with its sign-in page.
        Accept: "application/json, */*",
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
  if (isEnded()) return NEVER;
  if (response.ok) return content;
  const isSignedOut = response.status === 401;
  const detail = isSignedOut ? "You are not signed in." : `The service answered ${response.status}.`;
  const problem = content.detail ? content : { detail };
  if (problem.reason === "expired") problem.detail = "Your sign-in has run out.";
  if (isSignedOut && (key !== storedKey() || (await askForAccess(problem)))) {
    return call(path, body, method);
  }
  if (isEnded()) return NEVER;
  throw new Refusal(problem);
}

/** Starts a task, and gives it a way to ask whether a later one has started since. */
export function turns() {
  let latest = 0;
  return () => {
    const mine = ++latest;
    return () => mine === latest;
  };
}
