// A thread of a job's main process that ends the job's processes when the service has gone, however that
// happened and however busy the main thread is.
import { Socket } from 'node:net';
import { killTree } from '../../process';
import { LIFELINE_DESCRIPTOR } from './protocol';

new Socket({ fd: LIFELINE_DESCRIPTOR, readable: true, writable: false })
  .on('error', () => undefined)
  .on('close', () => killTree(process.pid))
  .resume();
