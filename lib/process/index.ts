// Worker threads, child processes, the errors that they report, and the cores that they share.
export { availableCores } from './cores';
export { decodeError, encodeError, type ErrorRecord } from './errors';
export { killTree } from './kill-tree';
export { NodeProcess, type Command } from './spawn';
export { serve, Transfer, WorkerClient, WorkerExitError } from './worker';
