// Requests to an MLflow tracking server's REST API.
import { unescape } from 'node:querystring';
import { MisconfigurationError, messageOf } from '../../common/errors';
import { describe, isPlainObject } from '../../common/values';

/** An answer that is longer than this is not one of those that are asked for here. */
const MAX_ANSWER_BYTES = 16 * 2 ** 20;

/** The server answered, and refused. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    /** MLflow's name for the error, such as `RESOURCE_DOES_NOT_EXIST`. */
    readonly errorCode: string,
    message: string,
  ) {
    super(message);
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

/** One server. Credentials come from its address or from MLflow's usual variables, and are never shown. */
export class Client {
  /** The server's address without credentials. */
  readonly address: string;
  private readonly headers: Record<string, string> = { 'content-type': 'application/json' };

  constructor(
    trackingUri: string,
    private readonly timeoutMs: number,
  ) {
    const url = new URL(trackingUri);
    this.address = url.origin + url.pathname.replace(/\/+$/, '');
    const { MLFLOW_TRACKING_USERNAME, MLFLOW_TRACKING_PASSWORD, MLFLOW_TRACKING_TOKEN } = process.env;
    const user = unescape(url.username) || MLFLOW_TRACKING_USERNAME;
    const password = unescape(url.password) || MLFLOW_TRACKING_PASSWORD;
    if (user)
      this.headers.authorization = `Basic ${Buffer.from(`${user}:${password ?? ''}`).toString('base64')}`;
    else if (MLFLOW_TRACKING_TOKEN) this.headers.authorization = `Bearer ${MLFLOW_TRACKING_TOKEN.trim()}`;
  }

  get<T>(endpoint: string, query: Record<string, string>): Promise<T> {
    return this.request(`${endpoint}?${String(new URLSearchParams(query))}`, { method: 'GET' });
  }

  post<T>(endpoint: string, body: object): Promise<T> {
    return this.request(endpoint, { method: 'POST', body: JSON.stringify(body) });
  }

  private async request<T>(endpoint: string, init: RequestInit): Promise<T> {
    let status: number;
    let text: string;
    try {
      // A redirect is a sign-in page or another host, and neither should be sent a run's data.
      const signal = AbortSignal.timeout(this.timeoutMs);
      const options = { ...init, headers: this.headers, redirect: 'manual', signal } as const;
      const response = await fetch(`${this.address}/api/2.0/mlflow/${endpoint}`, options);
      status = response.status;
      text = await textOf(response);
    } catch (error) {
      throw new Error(messageOf((error as Error).cause ?? error), { cause: error });
    }
    const answer = parse(text);
    if (status === 200 && answer) return answer as T;
    const reason =
      typeof answer?.message === 'string' ? answer.message.slice(0, 300) : "the answer is not MLflow's";
    throw new Refusal(status, String(answer?.error_code), `HTTP ${status}, ${reason}`);
  }
}

async function textOf({ body }: Response): Promise<string> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of (body ?? []) as AsyncIterable<Uint8Array>) {
    if ((length += chunk.length) > MAX_ANSWER_BYTES) return '';
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function parse(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isPlainObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
