// A thread of a job's main process that ends the job's process group when the service has gone, however that
// happened and however busy the main thread is.
import { Socket } from 'node:net';
import { LIFELINE_DESCRIPTOR } from './protocol';

new Socket({ fd: LIFELINE_DESCRIPTOR, readable: true, writable: false })
  .on('error', () => undefined)
  .on('close', () => process.kill(-process.pid, 'SIGKILL'))
  .resume();
