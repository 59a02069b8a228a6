// When tensors are freed. One that a program can reach is never freed, unless the program asks with `dispose()` or
// `torch.scope`. So the library opens a scope only around its own code, and never around a user's.
export {
  collectCopiesOf,
  collectGarbage,
  countHandles,
  emptyHostCache,
  endStep,
  liveTensors,
} from './collection';
export { beforeFreeing, runBeforeFreeing } from './ownership';
export { Scope, scope, unscoped } from './scope';
