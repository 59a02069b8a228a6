// Requests to an MLflow tracking server's REST API.
import type { RequestOptions } from 'node:https';
import { codeOf, MisconfigurationError, messageOf } from '../../common/errors';
import { printable } from '../../common/table';
import { describe, isPlainObject } from '../../common/values';
import { HttpError, readBody, send } from '../../storage/http';
import { accessHeaders, tlsOptions } from './access';

/** The endpoints used here give short answers, so a longer one is not MLflow's. */
const MAX_ANSWER_BYTES = 16 * 2 ** 20;

/** The server answered with an error. */
export class MlflowError extends HttpError {
  /** MLflow's name for it, such as `RESOURCE_DOES_NOT_EXIST`. */
  errorCode: unknown;
}

/** Checks that `uri` is the address of a server. */
export function checkTrackingUri(uri: unknown): string {
  if (typeof uri === 'string' && URL.canParse(uri) && /^https?:$/.test(new URL(uri).protocol)) return uri;
  const shown = typeof uri === 'string' ? uri.replace(/[^/]*@/, '') : uri;
  throw new MisconfigurationError(
    `MLFlowLogger: trackingUri (or MLFLOW_TRACKING_URI) must be the http or https address of a tracking server, received ${describe(shown)}. Start one with \`mlflow server\`.`,
  );
}

interface Answer {
  status: number;
  retryAfter?: string;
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
    const { status, retryAfter, text } = await this.exchange(new URL(url), method, body).catch(
      (error: Error) => {
        const cause = error.cause ?? error;
        throw Object.assign(new Error(messageOf(cause), { cause: error }), { code: codeOf(cause) });
      },
    );
    const answer = parse(text);
    if (status === 200 && answer) return answer as T;
    const reason = reasonIn(typeof answer?.message === 'string' ? answer.message : text);
    throw Object.assign(new MlflowError(status, `HTTP ${status}, ${reason}`, retryAfter), {
      errorCode: answer?.error_code,
    });
  }

  /** It follows no redirect: that is a sign-in page or another host, and neither should be sent a run's data. */
  private async exchange(url: URL, method: string, body?: string): Promise<Answer> {
    const { headers, tls, timeoutMs: idleMs } = this;
    const response = await send(url, {
      method,
      headers,
      body,
      tls,
      idleMs,
      signal: AbortSignal.timeout(idleMs),
    });
    const text = String((await readBody(response, MAX_ANSWER_BYTES)) ?? '');
    return { status: response.statusCode ?? 0, retryAfter: response.headers['retry-after'], text };
  }
}

/** MLflow's checks of host names and passwords refuse in plain text. A page comes from something in front of it. */
function reasonIn(text: string): string {
  if (/^\s*(<|$)/.test(text)) return "the answer is not MLflow's";
  return printable(text.slice(0, 300).replace(/\s+/g, ' ').trim());
}

function parse(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isPlainObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
