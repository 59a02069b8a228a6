// Worker threads, child processes, and the errors that they report.
export { decodeError, encodeError, type ErrorRecord } from './errors';
export { killTree } from './kill-tree';
export { NodeProcess, type Command } from './spawn';
export { serve, Transfer, WorkerClient, WorkerExitError } from './worker';
