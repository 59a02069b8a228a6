// `optim.lrScheduler`: PyTorch's learning-rate schedules.
import { registerBuiltIns } from '../../serialization';
import * as builtIn from './built-in';

export * from './built-in';

registerBuiltIns('optim.lrScheduler', builtIn);
