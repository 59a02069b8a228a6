/** Emits a process warning of type `FulmenWarning`, which `--no-warnings` and `process.on` control. */
export function warn(message: string): void {
  process.emitWarning(message, 'FulmenWarning');
}

const MAX_REMEMBERED = 1000;
const given = new Set<string>();

/** {@link warn} for code that runs at every step: each message is emitted the first time only. */
export function warnOnce(message: string): void {
  if (given.has(message) || given.size >= MAX_REMEMBERED) return;
  given.add(message);
  warn(message);
}
