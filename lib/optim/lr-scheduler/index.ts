// `optim.lrScheduler`: PyTorch's learning-rate schedules.
import { deferExports } from '../../common/lazy';
import { registerBuiltIns } from '../../serialization';
import * as builtIn from './built-in';

export * from './built-in';

registerBuiltIns('optim.lrScheduler', builtIn);

deferExports(module);
export { CyclicLR, type CyclicLROptions } from './cyclic';
