// `torch.distributed`.
export * from './collectives';
export { allGatherObject, broadcastObjectList, gatherObject, scatterObjectList } from './objects';
export * from './point-to-point';
export { ProcessGroup, ReduceOp, type Backend } from './process-group';
export { Reducer, type ReducerOptions } from './reducer';
export * from './store';
export { Work } from './work';
export {
  destroyProcessGroup,
  getBackend,
  getGroupRank,
  getProcessGroupRanks,
  getRank,
  getWorldSize,
  initProcessGroup,
  isInitialized,
  newGroup,
  type InitProcessGroupOptions,
  type NewGroupOptions,
} from './world';

/** Whether this build has `torch.distributed`. Every build of Fulmen does. */
export function isAvailable(): boolean {
  return true;
}
