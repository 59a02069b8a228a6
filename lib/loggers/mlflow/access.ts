// How to be let in by a tracking server: the variables and the file that MLflow's own client reads, in its order.
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { homedir } from 'node:os';
import path from 'node:path';
import { unescape } from 'node:querystring';
import { messageOf, MisconfigurationError } from '../../common/errors';
import { warnOnce } from '../../common/warn';

/** The headers that say who is logging to the server at `url`, and in which workspace. */
export function accessHeaders(url: URL): Record<string, string> {
  const { env } = process;
  for (const name of ['MLFLOW_TRACKING_AUTH', 'MLFLOW_TRACKING_AWS_SIGV4']) {
    if (/^(|false|0)$/i.test(env[name] ?? '')) continue;
    warnOnce(`MLFlowLogger: ${name} needs a Python plugin, and has no effect. Use a token or a password.`);
  }
  const stored = storedCredentials();
  const user =
    unescape(url.username) || env.MLFLOW_TRACKING_USERNAME || stored.get('mlflow_tracking_username');
  const password =
    unescape(url.password) || env.MLFLOW_TRACKING_PASSWORD || stored.get('mlflow_tracking_password');
  const token = env.MLFLOW_TRACKING_TOKEN?.trim();
  const workspace = env.MLFLOW_WORKSPACE?.trim();

  const headers: Record<string, string> = {};
  if (token && !(user && password)) headers.authorization = `Bearer ${token}`;
  else if (user)
    headers.authorization = `Basic ${Buffer.from(`${user}:${password ?? ''}`).toString('base64')}`;
  if (workspace) headers['x-mlflow-workspace'] = workspace;
  return headers;
}

/** The section `[mlflow]` of `~/.mlflow/credentials`, as Python's `configparser` reads it. */
function storedCredentials(): Map<string, string> {
  let text = '';
  try {
    text = readFileSync(path.join(process.env.HOME ?? homedir(), '.mlflow', 'credentials'), 'utf8');
  } catch {
    // The file is optional, and Python also skips one that it cannot read.
  }
  const section = text.split(/^[^\S\r\n]*\[/m).find((part) => part.startsWith('mlflow]')) ?? '';
  const entries = section.matchAll(/^[ \t]*(\w+)[ \t]*[=:](.*)$/gm);
  return new Map(
    Array.from(entries, ([, key, value]) => [key.toLowerCase(), value.trim().replaceAll('%%', '%')]),
  );
}

/** What MLflow's TLS variables ask of a connection, or `undefined` if none is set. */
export function tlsOptions(): RequestOptions | undefined {
  const isInsecure = /^(true|1)$/i.test(process.env.MLFLOW_TRACKING_INSECURE_TLS ?? '');
  const ca = certificatesIn('MLFLOW_TRACKING_SERVER_CERT_PATH');
  // One file holds the client's certificate and its key.
  const cert = certificatesIn('MLFLOW_TRACKING_CLIENT_CERT_PATH');
  if (isInsecure && ca) {
    throw new MisconfigurationError(
      'MLFlowLogger: set only one of MLFLOW_TRACKING_INSECURE_TLS and MLFLOW_TRACKING_SERVER_CERT_PATH.',
    );
  }
  if (!isInsecure && !ca && !cert) return undefined;
  return { ca, cert, key: cert, ...(isInsecure && { rejectUnauthorized: false }) };
}

/** The contents of the file, or of the files of the folder, that `variable` names. */
function certificatesIn(variable: string): Buffer[] | undefined {
  const named = process.env[variable];
  if (!named) return undefined;
  try {
    if (!statSync(named).isDirectory()) return [readFileSync(named)];
    const files = readdirSync(named).map((name) => path.join(named, name));
    return files
      .filter((file) => existsSync(file) && statSync(file).isFile())
      .map((file) => readFileSync(file));
  } catch (cause) {
    throw new MisconfigurationError(`MLFlowLogger: cannot read ${variable}: ${messageOf(cause)}`, { cause });
  }
}
