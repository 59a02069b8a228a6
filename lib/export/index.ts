// `torch.export`: programs that Python exported, as modules.
import { markBuiltIn } from '../nn/intermediates';
import { registerBuiltIns } from '../serialization';
import { ExportedModule } from './exported-module';
import { Submodule } from './submodules';

export { load } from './load';
export { ExportedModule };

markBuiltIn(Submodule);
registerBuiltIns('export', { ExportedModule, Submodule });
