// The form in which an error crosses to another thread or process.
import { inspect } from 'node:util';
import { messageOf } from '../common/errors';

/** What was thrown, as plain data. */
export interface ErrorRecord {
  name: string;
  message: string;
  /** All that Node would print for it: its stack, its fields and its causes. */
  stack: string;
  code?: string;
}

/** The record of anything that was thrown. */
export function encodeError(error: unknown): ErrorRecord {
  const { name, code } = Object(error) as { name?: unknown; code?: unknown };
  return {
    name: typeof name === 'string' ? name : 'Error',
    message: messageOf(error),
    stack: inspect(error),
    ...(typeof code === 'string' && { code }),
  };
}

/** An error of this realm with the record's name, message, stack and code. */
export function decodeError(record: ErrorRecord): Error & { code?: string } {
  return Object.assign(new Error(record.message), record);
}
