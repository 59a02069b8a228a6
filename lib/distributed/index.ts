// Communication between processes, as the rest of Fulmen sees it: the public names, and what strategies need.
export * from './api';

export { checkSameShape, findDisagreement, gathered, meetOver, reduced, type Meet } from './functional';
export { addressToward, isLoopback, LOOPBACK, warnOfLoopback } from './network';
export { exchangeObjects, nothing } from './objects';
export { OptionalGather } from './optional-gather';
export { checkTimeout, DEFAULT_TIMEOUT, until } from './waiting';
export { RankError, Watchdog } from './watchdog';
export { agentServesStore, currentWorld, offerWorld, openStores, resolveGroup, World } from './world';
