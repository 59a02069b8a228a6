// Lengths of time, as options take them.
import { describe, isPlainObject } from './values';

const UNITS = {
  weeks: 604_800_000,
  days: 86_400_000,
  hours: 3_600_000,
  minutes: 60_000,
  seconds: 1000,
  milliseconds: 1,
};

/** The most milliseconds that a timer can wait. */
export const MAX_TIMEOUT = 2 ** 31 - 1;

/** A length of time: `'DD:HH:MM:SS'`, or its parts. */
export type Duration = string | { [Unit in keyof typeof UNITS]?: number };

/** What an error says that a duration looks like. */
export const A_DURATION = "a duration such as '00:01:30:00' or { minutes: 90 }";

/** The length of a duration, or NaN if it is none. */
export function milliseconds(duration: Duration): number {
  if (typeof duration === 'string') {
    if (!/^\d+(:\d+){3}$/.test(duration.trim())) return NaN;
    const [days, hours, minutes, seconds] = duration.split(':').map(Number);
    return milliseconds({ days, hours, minutes, seconds });
  }
  if (!isPlainObject(duration)) return NaN;
  const parts = Object.entries(duration) as [keyof typeof UNITS, number | undefined][];
  // `{ hours: settings.hours }` with no such setting must not end a run at once.
  if (parts.length > 0 && parts.every(([, count]) => count === undefined)) return NaN;
  return parts.reduce((sum, [unit, count = 0]) => sum + UNITS[unit] * count, 0);
}

/** The seconds in `duration`, which must be one. `call` opens the error otherwise. */
export function checkDuration(call: string, name: string, duration: Duration): number {
  const length = milliseconds(duration);
  if (length >= 0) return length / 1000;
  throw new TypeError(`${call}: ${name} must be ${A_DURATION}, received ${describe(duration)}.`);
}

/** `05:07`, or `1:05:07` from an hour on. */
export function formatClock(seconds: number): string {
  const whole = Math.round(seconds);
  const rest = [Math.floor(whole / 60) % 60, whole % 60].map((part) => String(part).padStart(2, '0'));
  return (whole >= 3600 ? [Math.floor(whole / 3600), ...rest] : rest).join(':');
}
