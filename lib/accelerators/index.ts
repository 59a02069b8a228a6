// The kinds of hardware that a Trainer can be asked for.
import { registerBuiltIns } from '../serialization';
import { Accelerator } from './accelerator';
import * as builtIn from './built-in';

export * from './accelerator';
export * from './built-in';
export { AcceleratorRegistry } from './registry';

registerBuiltIns('accelerators', { Accelerator, ...builtIn });
