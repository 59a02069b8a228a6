/** Emits a process warning of type `FulmenWarning`, which `--no-warnings` and `process.on` control. */
export function warn(message: string): void {
  process.emitWarning(message, 'FulmenWarning');
}
