// Calls to the server. The tab keeps the token of this start; keys are never kept in the browser.

/** Take the token, or the ticket that buys it, out of the address. */
export async function signIn() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("token") && !given.has("ticket")) return;
  history.replaceState(null, "", "/");
  sessionStorage.setItem("token", given.get("token") ?? given.get("ticket"));
  if (given.has("ticket")) sessionStorage.setItem("token", (await call("/token", {})).token);
}

/** POST a document or a file, or GET without one. A refusal is thrown with the server's words. */
export async function request(path, body, signal) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const content = body === undefined ? {} : { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) };
  const response = await fetch(path, { headers, signal, ...content }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is pm-agents serve still running?");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server failed (${response.status}). Its terminal has the details.`);
}

export const call = async (path, body, signal) => (await request(path, body, signal)).json();

/** A `call` that abandons its previous one, so that a slow answer never replaces a newer one. */
export function latestCall() {
  let controller = null;
  return (path, body) => {
    controller?.abort();
    controller = new AbortController();
    return call(path, body, controller.signal);
  };
}
