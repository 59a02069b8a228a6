// The kinds of hardware that a Trainer can be asked for.
import { registerBuiltIns } from '../serialization';
import * as accelerators from './accelerator';

export * from './accelerator';

registerBuiltIns('accelerators', accelerators);
