// The `torch` namespace, gathered from the layers that supply it.
export * from './tensor/api';
export * as amp from './amp';
