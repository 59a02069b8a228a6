// `torch.compile`, which marks a module.
import { StepCompiler, unlessTurnedOff, type CompileMode } from '../capture';
import { bindArguments, checkChoice } from '../common/arguments';
import { isGradEnabled } from '../tensor';
import { checkModule } from './members';
import type { Module } from './module';

/** The options of {@link compile}. */
export interface CompileOptions {
  /**
   * `'exact'` gives eager mode's bits. `'default'` also uses Fulmen's own CPU kernels, which round differently.
   * One `'exact'` mark holds for the whole model.
   */
  mode?: CompileMode;
}

const wrappers = new WeakSet<object>();
let marksMade = 0;

/** A number that changes with each new mark, so that a caller of {@link markedMode} knows when to ask again. */
export const countMarks = (): number => marksMade;

/**
 * Marks `module` to be compiled, and returns it. A Trainer, a Fabric or a Predictor then compiles the steps of a model that
 * contains it, and its `forward` is compiled wherever it is called without gradients.
 */
export function compile<M extends Module>(module: M, options: CompileOptions = {}): M {
  const call = 'torch.compile';
  checkModule(call, module);
  const { mode } = bindArguments<CompileOptions>(call, [options], { mode: 'default' });
  module._compileMode = checkChoice(call, 'mode', mode, ['default', 'exact']);
  marksMade++;
  // A Fabric's stand-in lists the original, whose `forward` must not take on the Fabric's precision.
  const [original] = module.modules();
  if (unlessTurnedOff(mode) && !wrappers.has(Reflect.get(original, 'forward'))) compileForward(original);
  return module;
}

function compileForward(module: Module): void {
  const forward: Module['forward'] = Reflect.get(module, 'forward');
  let compiler: StepCompiler | undefined;
  function compiled(this: Module, ...args: unknown[]): unknown {
    const mode = module._compileMode;
    if (!mode || isGradEnabled()) return forward.apply(this, args);
    if (compiler?.mode !== mode) compiler = new StepCompiler(mode);
    return compiler.run(() => forward.apply(this, args));
  }
  wrappers.add(compiled);
  // A new property is not enumerable, so a copy of the module gets the mark and not this module's compiler.
  Object.defineProperty(module, 'forward', { value: compiled, writable: true, configurable: true });
}

/** The mode for modules that have these marks. `'exact'` on any one holds for all. */
export function strictestOf(marks: readonly (CompileMode | undefined)[]): CompileMode | undefined {
  return marks.includes('exact') ? 'exact' : marks.find(Boolean);
}

/** How the marks on `module` and those below it ask for it to be compiled. */
export function markedMode(module: Module): CompileMode | undefined {
  return unlessTurnedOff(strictestOf(module.modules().map(({ _compileMode }) => _compileMode)));
}
