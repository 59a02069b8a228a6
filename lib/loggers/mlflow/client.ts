// Requests to an MLflow tracking server's REST API.
import type { IncomingMessage } from 'node:http';
import { request as httpsRequest, type RequestOptions } from 'node:https';
import { codeOf, MisconfigurationError, messageOf } from '../../common/errors';
import { printable } from '../../common/table';
import { describe, isPlainObject } from '../../common/values';
import { accessHeaders, tlsOptions } from './access';

/** The endpoints used here give short answers, so a longer one is not MLflow's. */
const MAX_ANSWER_BYTES = 16 * 2 ** 20;

/** The server answered with an error. */
export class HttpError extends Error {
  constructor(
    readonly status: number,
    /** MLflow's name for the error, such as `RESOURCE_DOES_NOT_EXIST`. */
    readonly errorCode: string,
    message: string,
    /** How long the server asks to be left alone. */
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }

  /** Whether the server is busy or restarting, so that the same request may succeed soon. */
  get isTransient(): boolean {
    return [408, 429, 500, 502, 503, 504].includes(this.status);
  }
}

/** Checks that `uri` is the address of a server. */
export function checkTrackingUri(uri: unknown): string {
  if (typeof uri === 'string' && URL.canParse(uri) && /^https?:$/.test(new URL(uri).protocol)) return uri;
  const shown = typeof uri === 'string' ? uri.replace(/[^/]*@/, '') : uri;
  throw new MisconfigurationError(
    `MLFlowLogger: trackingUri (or MLFLOW_TRACKING_URI) must be the http or https address of a tracking server, received ${describe(shown)}. Start one with \`mlflow server\`.`,
  );
}

interface Request {
  method: string;
  headers: Record<string, string>;
  body?: string;
  signal: AbortSignal;
}

interface Answer {
  status: number;
  retryAfter?: string | null;
  text: string;
}

/** One server. Its credentials are never shown. */
export class Client {
  /** The server's address without credentials. */
  readonly address: string;
  private readonly headers: Record<string, string>;
  private readonly tls: RequestOptions | undefined;

  constructor(
    trackingUri: string,
    private readonly timeoutMs: number,
  ) {
    const url = new URL(trackingUri);
    this.address = url.origin + url.pathname.replace(/\/+$/, '');
    this.headers = { 'content-type': 'application/json', ...accessHeaders(url) };
    this.tls = url.protocol === 'https:' ? tlsOptions() : undefined;
  }

  get<T>(endpoint: string, query: Record<string, string>): Promise<T> {
    return this.request('GET', `${endpoint}?${String(new URLSearchParams(query))}`);
  }

  post<T>(endpoint: string, body: object): Promise<T> {
    // MLflow drops the rest of a request, and reports success, when a string holds half of a surrogate pair.
    const wellFormed = (_: string, value: unknown): unknown =>
      typeof value === 'string' ? value.replace(/\p{Surrogate}/gu, '\ufffd') : value;
    return this.request('POST', endpoint, JSON.stringify(body, wellFormed));
  }

  private async request<T>(method: string, endpoint: string, body?: string): Promise<T> {
    const url = `${this.address}/api/2.0/mlflow/${endpoint}`;
    const request = { method, headers: this.headers, body, signal: AbortSignal.timeout(this.timeoutMs) };
    const answering = this.tls ? sendWithTls(url, request, this.tls) : send(url, request);
    const { status, retryAfter, text } = await answering.catch((error: Error) => {
      const cause = error.cause ?? error;
      throw Object.assign(new Error(messageOf(cause), { cause: error }), { code: codeOf(cause) });
    });
    const answer = parse(text);
    if (status === 200 && answer) return answer as T;
    const reason = reasonIn(typeof answer?.message === 'string' ? answer.message : text);
    throw new HttpError(status, String(answer?.error_code), `HTTP ${status}, ${reason}`, delayOf(retryAfter));
  }
}

async function send(url: string, request: Request): Promise<Answer> {
  // A redirect is a sign-in page or another host, and neither should be sent a run's data.
  const { status, headers, body } = await fetch(url, { ...request, redirect: 'manual' });
  return {
    status,
    retryAfter: headers.get('retry-after'),
    text: await textOf(body as AsyncIterable<Uint8Array> | null),
  };
}

/** `fetch` takes no certificates. */
async function sendWithTls(url: string, { body, ...request }: Request, tls: RequestOptions): Promise<Answer> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    httpsRequest(url, { ...request, ...tls }, resolve)
      .on('error', reject)
      .end(body);
  });
  const { statusCode: status = 0, headers } = response;
  return { status, retryAfter: headers['retry-after'], text: await textOf(response) };
}

async function textOf(body: AsyncIterable<Uint8Array> | null): Promise<string> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of body ?? []) {
    if ((length += chunk.length) > MAX_ANSWER_BYTES) return '';
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/** MLflow's checks of host names and passwords refuse in plain text. A page comes from something in front of it. */
function reasonIn(text: string): string {
  if (/^\s*(<|$)/.test(text)) return "the answer is not MLflow's";
  return printable(text.slice(0, 300).replace(/\s+/g, ' ').trim());
}

/** The header `Retry-After`, which holds seconds or a date, in milliseconds. */
function delayOf(retryAfter: string | null | undefined): number {
  if (!retryAfter) return 0;
  return (
    Math.max(
      /^[\d.]+$/.test(retryAfter) ? 1000 * Number(retryAfter) : Date.parse(retryAfter) - Date.now(),
      0,
    ) || 0
  );
}

function parse(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isPlainObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
