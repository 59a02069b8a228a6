// Requests to the Hugging Face Hub, under the login and the variables that Python's client uses.
import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import path from 'node:path';
import { MAX_TIMEOUT } from '../common/duration';
import { printable } from '../common/table';
import { expandHome } from '../storage';
import { HttpError, readBody, send } from '../storage/http';
import { retrying, type Setback } from '../storage/retry';

const DEFAULT_TIMEOUT_SECONDS = 10;
const MAX_RETRIES = 5;
const MAX_RETRY_AFTER_MS = 60_000;
const MAX_REDIRECTS = 10;
const MAX_LISTING_BYTES = 64 * 2 ** 20;

/** Whether the variable `name` is switched on. */
export function isSet(name: string): boolean {
  return /^(1|true|yes|on)$/i.test(process.env[name] ?? '');
}

/** Whether a request that has failed `failures` times in a row is tried again. */
export function isWorthRetrying({ error, failures }: Pick<Setback, 'error' | 'failures'>): boolean {
  return failures <= MAX_RETRIES && !(error instanceof HttpError && error.retryAfterMs > MAX_RETRY_AFTER_MS);
}

/** The token in the environment, or else the one that `hf auth login` stored. */
export async function storedToken(): Promise<string> {
  if (isSet('HF_HUB_DISABLE_IMPLICIT_TOKEN')) return '';
  const { HF_TOKEN, HUGGING_FACE_HUB_TOKEN, HF_TOKEN_PATH, HF_HOME, XDG_CACHE_HOME } = process.env;
  const home = HF_HOME || path.join(XDG_CACHE_HOME || '~/.cache', 'huggingface');
  const file = expandHome(HF_TOKEN_PATH || path.join(home, 'token'));
  return (HF_TOKEN || HUGGING_FACE_HUB_TOKEN || (await readFile(file, 'utf8').catch(() => ''))).trim();
}

function timeoutIn(variable: string): number {
  const seconds = Number(process.env[variable]);
  return Math.min(1000 * (seconds > 0 ? seconds : DEFAULT_TIMEOUT_SECONDS), MAX_TIMEOUT);
}

/** The Hub or a mirror of it. */
export class HubClient {
  constructor(
    readonly endpoint: string,
    private readonly token: string,
  ) {}

  /** A `fetch` for the listings of `@huggingface/hub`, which tries again while `shouldRetry` says so. */
  fetcher(shouldRetry: (setback: Setback) => boolean = isWorthRetrying): typeof fetch {
    return (url) =>
      retrying(async () => {
        const answer = await this.#get(new URL(url), {}, timeoutIn('HF_HUB_ETAG_TIMEOUT'));
        const body = await readBody(answer, MAX_LISTING_BYTES);
        if (!body) throw new Error(`its listing is longer than the limit of ${MAX_LISTING_BYTES} bytes`);
        // The header `link` leads to the next page.
        return new Response(String(body), { headers: { link: String(answer.headers.link ?? '') } });
      }, shouldRetry);
  }

  /** Asks once for the file at `route` from the byte `start` on. A server may answer 200, and send all of it. */
  download(route: string, start: number): Promise<IncomingMessage> {
    const headers: Record<string, string> = start > 0 ? { range: `bytes=${start}-` } : {};
    return this.#get(new URL(`${this.endpoint}/${route}`), headers, timeoutIn('HF_HUB_DOWNLOAD_TIMEOUT'));
  }

  async #get(url: URL, headers: Record<string, string>, idleMs: number): Promise<IncomingMessage> {
    for (let redirects = 0; ; redirects++) {
      // Large files come from other hosts, which must not see the token.
      const isTrusted = this.token !== '' && url.origin === new URL(this.endpoint).origin;
      const login = isTrusted && { authorization: `Bearer ${this.token}` };
      const answer = await send(url, { headers: { 'user-agent': 'fulmen', ...login, ...headers }, idleMs });
      const {
        statusCode: status = 0,
        headers: { location, ...others },
      } = answer;
      if (status === 200 || status === 206) return answer;
      answer.destroy();
      if (!location || status >= 400 || redirects === MAX_REDIRECTS) {
        const reason = others['x-error-message'] ?? answer.statusMessage;
        throw new HttpError(status, `HTTP ${status}, ${printable(String(reason))}`, others['retry-after']);
      }
      url = new URL(location, url);
    }
  }
}
