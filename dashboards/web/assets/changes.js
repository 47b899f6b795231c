// Sends requests for a change, so that asking twice for the same one makes it once.

import { request } from "./requests.js";

/** With these, a change may have been made although no reply says so. 0 is no answer at all. */
const UNANSWERED = [0, 502, 504];
const RETRY_WINDOW = 10 * 60_000;

/** By the text of a request: its idempotency key, when that was made, and whether it succeeded. */
const sent = new Map();

/** As `request`. A repeat carries the same key until `forgetFinishedChanges` is called. */
export async function change(method, url, body) {
  const text = JSON.stringify([method, url, body]);
  if (!sent.has(text) || Date.now() - sent.get(text).at > RETRY_WINDOW) {
    // `randomUUID` exists only under HTTPS.
    sent.set(text, { key: crypto.getRandomValues(new Uint32Array(4)).join("-"), at: Date.now() });
  }
  const entry = sent.get(text);
  try {
    const response = await request(method, url, body, entry.key);
    entry.isFinished = true;
    return response;
  } catch (error) {
    if (!UNANSWERED.includes(error.status)) sent.delete(text);
    throw error;
  }
}

/** Once the user has seen a change's result, asking for it again means another. */
export function forgetFinishedChanges() {
  for (const [text, { isFinished }] of sent) if (isFinished) sent.delete(text);
}
