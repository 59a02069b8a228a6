// A location is a local path or a URL. `node:path` would turn `s3://bucket` into the folder `s3:`, so whatever
// comes from a user is joined and resolved here.
import { homedir } from 'node:os';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { MisconfigurationError } from '../common/errors';

const URL_PARTS = /^([a-z][\w+.-]*):\/\/([^/]*)(.*)$/is;

/** The parts of `scheme://host/key`, taken as they are written: `%`, `?` and `#` are ordinary characters. */
export interface UrlParts {
  scheme: string;
  host: string;
  /** With no slash at either end, and no `.` or `..`. */
  key: string;
}

/** Whether `location` has a scheme other than `file:`, and so is not on this machine. */
export function isUrl(location: string): boolean {
  return URL_PARTS.test(fromFileUrl(location));
}

/** The path that a `file://` URL names. Any other location is returned as it is. */
export function fromFileUrl(location: string): string {
  return /^file:\/\//i.test(location) ? fileURLToPath(location) : location;
}

/** `location` with a leading `~` as the home folder, as a shell would have it. */
export function expandHome(location: string): string {
  return location.replace(/^~(?=\/|$)/, () => homedir());
}

/** Splits a location for which {@link isUrl} holds. */
export function parseUrl(url: string): UrlParts {
  const [, scheme, host, rest] = URL_PARTS.exec(url)!;
  return { scheme: scheme.toLowerCase(), host, key: path.posix.resolve('/', `./${rest}`).slice(1) };
}

/** `path.join` for any location. A URL never leads out of its bucket. */
export function joinLocation(folder: string, ...names: string[]): string {
  if (!isUrl(folder)) return path.join(fromFileUrl(folder), ...names);
  const { host, key } = parseUrl([folder, ...names].join('/'));
  return `${folder.slice(0, folder.indexOf(':'))}://${host}${key && '/'}${key}`;
}

/** `path.resolve` for any location: the result means the same from every working directory. */
export function resolveLocation(folder: string, ...names: string[]): string {
  const joined = joinLocation(folder, ...names);
  return isUrl(joined) ? joined : path.resolve(joined);
}

/** `path.dirname` for any location. */
export function parentOf(location: string): string {
  return isUrl(location) ? joinLocation(location, '..') : path.dirname(fromFileUrl(location));
}

/** The part of `location` below `folder`, or `undefined` if it lies elsewhere. */
export function nameBelow(folder: string, location: string): string | undefined {
  const [prefix, whole] = [resolveLocation(folder).replace(/\/?$/, '/'), resolveLocation(location)];
  return whole.startsWith(prefix) ? whole.slice(prefix.length) : undefined;
}

/** The path that `location` names, for an `option` that only a disk can serve. */
export function checkLocal(call: string, option: string, location: string): string {
  if (!isUrl(location)) return fromFileUrl(location);
  throw new MisconfigurationError(`${call}: ${option} must be on this machine, received '${location}'.`);
}
