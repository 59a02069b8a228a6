// A client of S3 as the environment describes it. The AWS SDK finds credentials, signs and parses; the requests
// themselves, their timeouts and their retries are those of the rest of this folder.
import { Readable } from 'node:stream';
import type * as Sdk from '@aws-sdk/client-s3';
import { messageOf, MisconfigurationError } from '../../common/errors';
import { requirePeer } from '../../common/peers';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import { HttpError, readBody, send } from '../http';
import { isTransient, retrying, type Setback } from '../retry';

const DEFAULT_PATIENCE_SECONDS = 300;
/** A server that has never answered is more likely misnamed than away. */
const FIRST_CONTACT_PATIENCE_MS = 30_000;
const IDLE_MS = 30_000;
/** The longest answers are a block of an object and a page of a listing. */
const MAX_ANSWER_BYTES = 64 * 2 ** 20;
const FAILURES_BEFORE_WARNING = 4;

/** S3 gives these the status 400, although the same request may succeed. */
const PASSING_REFUSALS = ['BadDigest', 'IncompleteBody', 'RequestTimeout', 'XAmzContentSHA256Mismatch'];

/** What the SDK hands to its transport. */
interface SignedRequest {
  protocol: string;
  hostname: string;
  port?: number;
  path: string;
  query?: Record<string, string | string[] | null>;
  method: string;
  headers: Record<string, string>;
  body?: string | Uint8Array;
}

/** One server and one identity. */
export class Connection {
  readonly #client: Sdk.S3;
  #hasAnswered = false;
  #hasWarned = false;
  #lastStamp = 0;

  constructor() {
    const { S3, S3Client } = requirePeer<typeof Sdk>('s3://', '@aws-sdk/client-s3');
    const { AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL, AWS_DEFAULT_REGION } = process.env;
    let region: Promise<string> | undefined;
    this.#client = new S3({
      // Any region will do as a start, because S3 names the bucket's own in its first answer.
      region: () =>
        (region ??= new S3Client().config.region().catch(() => AWS_DEFAULT_REGION || 'us-east-1')),
      followRegionRedirects: true,
      // Other servers than Amazon's seldom have a host name for each bucket, or its newer checksums.
      forcePathStyle: Boolean(AWS_ENDPOINT_URL_S3 || AWS_ENDPOINT_URL),
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
      expectContinueHeader: false,
      maxAttempts: 1,
      requestHandler: { handle: transport },
    });
  }

  /** The time in milliseconds, and later than any that it has given before. */
  timestamp(): number {
    return (this.#lastStamp = Math.max(Date.now(), this.#lastStamp + 1));
  }

  /** Makes `request`, and again while it fails in a way that may pass and patience lasts. A refusal is an `HttpError`. */
  async send<T>(request: (client: Sdk.S3) => Promise<T>, signal?: AbortSignal): Promise<T> {
    const patience = Math.min(patienceMs(), this.#hasAnswered ? Infinity : FIRST_CONTACT_PATIENCE_MS);
    const goesOn = ({ error, failures, elapsedMs }: Setback): boolean => {
      if (failures === FAILURES_BEFORE_WARNING && !this.#hasWarned) {
        this.#hasWarned = true;
        warn(`S3 is failing (${messageOf(error)}). Trying again for up to ${patience / 1000} s.`);
      }
      return elapsedMs <= patience;
    };
    try {
      const answer = await retrying(() => request(this.#client).catch(translate), goesOn, signal);
      [this.#hasAnswered, this.#hasWarned] = [true, false];
      return answer;
    } catch (error) {
      if (!isTransient(error)) throw error;
      const message = `S3 is out of reach (${messageOf(error)}). FULMEN_STORAGE_PATIENCE sets how many seconds to keep trying.`;
      throw new Error(message, { cause: error });
    }
  }

  /** Makes `request` once, and ignores a failure. */
  async trySend(request: (client: Sdk.S3) => Promise<unknown>): Promise<void> {
    await request(this.#client).catch(() => undefined);
  }
}

function patienceMs(): number {
  const given = process.env.FULMEN_STORAGE_PATIENCE;
  const seconds = given ? Number(given) : DEFAULT_PATIENCE_SECONDS;
  if (seconds >= 0) return seconds * 1000;
  throw new MisconfigurationError(
    `FULMEN_STORAGE_PATIENCE must be a number of seconds, received ${describe(given)}.`,
  );
}

function translate(error: Partial<Sdk.S3ServiceException> & Error): never {
  if (error.name === 'CredentialsProviderError') {
    throw new MisconfigurationError(
      `there are no AWS credentials (${error.message}). Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.`,
      { cause: error },
    );
  }
  const { httpStatusCode: status = 0, ...metadata } = error.$metadata ?? {};
  if (status < 300) throw error;
  // The answer to a HEAD request has no body, and so no reason.
  const reason = error.message.startsWith('Unknown')
    ? ''
    : `, ${error.name}: ${error.message.split('\n')[0]}`;
  const advice = status === 401 || status === 403 ? ' Check the credentials, and what they may do.' : '';
  const passes = PASSING_REFUSALS.includes(error.name) || 'clockSkewCorrected' in metadata;
  const message = `HTTP ${status}${reason.replace(/\.$/, '')}.${advice}`;
  const refusal = new HttpError(passes ? 408 : status, message, error.$response?.headers['retry-after']);
  throw Object.assign(refusal, { cause: error });
}

async function transport(
  { protocol, hostname, port, path, query = {}, method, headers, body }: SignedRequest,
  { abortSignal: signal }: { abortSignal?: AbortSignal } = {},
): Promise<{ response: object }> {
  const url = new URL(`${protocol}//${hostname}${port ? `:${port}` : ''}${path}`);
  url.search = Object.entries(query)
    .flatMap(([name, values]) => [values ?? ''].flat().map((value) => `${name}=${encodeURIComponent(value)}`))
    .join('&');
  try {
    const answer = await send(url, { method, headers, body, signal, idleMs: IDLE_MS });
    const bytes = await readBody(answer, MAX_ANSWER_BYTES);
    if (!bytes) throw new Error(`${url.host} sent far more than it was asked for.`);
    return {
      response: { statusCode: answer.statusCode, headers: answer.headers, body: Readable.from(bytes) },
    };
  } catch (cause) {
    // The SDK drops the code of an error from another realm, which under jest is any of Node's own.
    throw cause instanceof Error ? cause : new Error(messageOf(cause), { cause });
  }
}
