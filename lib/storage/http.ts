// The one way out to a server, for object storage, the Hub and MLflow. `fetch` would ignore the proxy variables,
// take no certificates, and wait five minutes for a server that says nothing.
import type * as Http from 'node:http';
import type { RequestOptions } from 'node:https';
import { createRequire } from 'node:module';
import type * as HttpProxy from 'http-proxy-agent';
import type * as HttpsProxy from 'https-proxy-agent';
import type * as ProxyVariables from 'proxy-from-env';
import { MisconfigurationError } from '../common/errors';

const load = createRequire(__filename);

/** One request. */
export interface HttpRequest {
  method?: string;
  headers?: Record<string, string>;
  body?: string | Uint8Array;
  /** How long the server may be silent, before its answer or inside it. */
  idleMs: number;
  signal?: AbortSignal;
  /** Certificates, for `https:`. */
  tls?: RequestOptions;
}

/** A server answered with an error. */
export class HttpError extends Error {
  /** How long the server asks to be left alone. */
  readonly retryAfterMs: number;

  constructor(
    readonly status: number,
    message: string,
    retryAfter = '',
  ) {
    super(message);
    // The header holds seconds or a date.
    const delay = /^[\d.]+$/.test(retryAfter)
      ? 1000 * Number(retryAfter)
      : Date.parse(retryAfter) - Date.now();
    this.retryAfterMs = delay > 0 ? delay : 0;
  }

  /** Whether the server is busy or restarting, so that the same request may succeed soon. */
  get isTransient(): boolean {
    return [408, 429, 500, 502, 503, 504].includes(this.status);
  }
}

/** Sends `request` through the proxy that the environment names for `url`, if any. It follows no redirect. */
export function send(url: URL, request: HttpRequest): Promise<Http.IncomingMessage> {
  const { body, idleMs, tls, ...options } = request;
  return new Promise((resolve, reject) => {
    const tunnelling = new AbortController();
    const agent = proxyAgentFor(url, tunnelling.signal);
    const client = load(url.protocol === 'https:' ? 'node:https' : 'node:http') as typeof Http;
    const outgoing = client.request(url, { ...options, ...tls, agent, timeout: idleMs });
    let response: Http.IncomingMessage | undefined;
    const giveUp = (): void => {
      const message = `${url.host} did not answer for ${idleMs / 1000} s`;
      const error = Object.assign(new Error(message), { code: 'ETIMEDOUT' });
      reject(error);
      (response ?? outgoing).destroy(error);
      tunnelling.abort();
    };
    // A request has no socket to time out until its proxy has answered.
    const proxyTimer = agent && setTimeout(giveUp, idleMs).unref();
    outgoing
      .on('socket', () => clearTimeout(proxyTimer))
      .on('timeout', giveUp)
      .on('response', (incoming) => resolve((response = incoming)))
      .on('error', (error) => {
        clearTimeout(proxyTimer);
        // A host with several addresses fails with an AggregateError that has no message.
        reject(((error as Partial<AggregateError>).errors?.[0] as Error | undefined) ?? error);
      })
      .end(body);
  });
}

function proxyAgentFor(url: URL, signal: AbortSignal): Http.Agent | undefined {
  const proxy = (load('proxy-from-env') as typeof ProxyVariables).getProxyForUrl(url.href);
  if (!proxy) return undefined;
  if (!URL.canParse(proxy) || !/^https?:/i.test(proxy)) {
    throw new MisconfigurationError(
      `the proxy for ${url.host} must be an http:// or https:// address. Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY.`,
    );
  }
  const { HttpProxyAgent } = load('http-proxy-agent') as typeof HttpProxy;
  const { HttpsProxyAgent } = load('https-proxy-agent') as typeof HttpsProxy;
  return url.protocol === 'https:'
    ? new HttpsProxyAgent(proxy, { signal })
    : new HttpProxyAgent(proxy, { signal });
}

/** The whole body of an answer, or `undefined` if it is longer than `limit` bytes. */
export async function readBody(body: AsyncIterable<Uint8Array>, limit: number): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of body) {
    if ((length += chunk.length) > limit) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
