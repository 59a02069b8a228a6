// What an MLFlowLogger does its work with, loaded when the first one is made.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { checkTrackingUri, Client } from './client';
export { Outbox } from './outbox';
export { checkId } from './run';
