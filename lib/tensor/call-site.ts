// Finds the line of a user's code that a compiled step is running.
import path from 'node:path';
import { stackFrames } from '../common/errors';

const library = path.dirname(__dirname) + path.sep;
const stepRunner = path.join(library, 'capture', 'compiler.');

/** Layers nest, so the user's frame may be far from the operator's. */
const MAX_FRAMES = 64;

/** The innermost `file:line:column` outside Fulmen and Node, or nothing if the step is in none of the user's code. */
export function findCallSite(): string {
  for (const frame of stackFrames(MAX_FRAMES)) {
    if (frame.includes(stepRunner)) break;
    const place = /^\s*at (?:.*? \()?(.+:\d+:\d+)\)?$/.exec(frame)?.[1];
    if (place && !place.startsWith('node:') && !place.includes(library)) return place;
  }
  return '';
}
