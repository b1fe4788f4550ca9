// Authentication with a restarted server. web/security.py describes the protocol.

const STORAGE_KEY = "topotex:session-key";

/** Exchange `token` for the cookie and the session's key. Return whether it was accepted. */
async function redeemToken(token) {
  const response = await fetch(`api/session?${new URLSearchParams({ token })}`).catch(() => null);
  if (response?.ok) localStorage.setItem(STORAGE_KEY, await response.text());
  return Boolean(response?.ok);
}

/** Redeem the token in the address bar, and remove it from there. */
export async function startSession() {
  const token = new URLSearchParams(location.search).get("token");
  history.replaceState(null, "", location.pathname);
  if (token) await redeemToken(token);
}

/** Answer the `challenge` of a restarted server. Return whether the answer was accepted. */
export async function resumeSession(challenge) {
  const storedKey = localStorage.getItem(STORAGE_KEY);
  if (!storedKey || !challenge) return false;
  const [keyBytes, message] = [storedKey, challenge].map((text) => new TextEncoder().encode(text));
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", keyBytes, algorithm, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign(algorithm, key, message));
  return redeemToken(Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join(""));
}
