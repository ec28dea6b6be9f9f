// Requests to the server.

const TIMEOUT_MS = 120_000;

/** Gives `{ value }`, or `{ error }` with the status if the server sent one. It never throws. */
export async function get(route, parameters, timeoutMs = TIMEOUT_MS) {
  // Not relative to the page's own address, which may hold a password that fetch would refuse.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  url.search = new URLSearchParams(parameters);
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(timeoutMs) });
    if (response.ok) return { value: await response.json() };
    return { error: (await response.text()).trim(), status: response.status };
  } catch {
    return { error: "the server does not answer" };
  }
}

/** Something that is fetched when it is chosen, and again when it has changed or could not be had. */
export class Resource {
  /** What `get` last gave for the present parameters; empty until then. */
  answer = {};
  #route;
  #onAnswer;
  #parameters = null;
  #version = null;
  #request = null;

  constructor(route, onAnswer) {
    this.#route = route;
    this.#onAnswer = onAnswer;
  }

  get isLoading() {
    return this.#request !== null;
  }

  /** Fetches it, unless it has been asked for with these parameters and at this version. */
  want(parameters, version) {
    const [wanted, wantedVersion] = [parameters, version].map((it) => JSON.stringify(it ?? null));
    if (wanted !== this.#parameters) this.answer = {};
    else if (this.isLoading || wantedVersion === this.#version) return this.answer;
    const request = get(this.#route, parameters);
    [this.#parameters, this.#version, this.#request] = [wanted, wantedVersion, request];
    request.then((answer) => {
      if (request !== this.#request) return;
      [this.answer, this.#request] = [answer, null];
      this.#onAnswer();
    });
    return this.answer;
  }

  /** Lets the next `want` ask again after a failure that may pass. */
  allowRetry() {
    if (this.answer.error && this.answer.status !== 400) this.#version = null;
  }
}
