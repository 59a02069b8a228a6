// Turns an ATen operator into a JavaScript function that chooses among its overloads as Python does.
import { camelCase } from '../../common/names';
import { describe, isPlainObject } from '../../common/values';
import { unavailableReason } from '../cuda/addon';
import { getDefaultDtype } from '../default-dtype';
import { isDevice } from '../dtype';
import { OutOfMemoryError } from '../errors';
import { collectGarbage } from '../memory/collection';
import { isNativeError, native, type NativeOverload } from '../native';
import { hasStandIn } from '../random';
import { Tensor } from '../tensor';
import { Choices } from './choices';
import { describeArguments, explainMismatch } from './mismatch';
import { runWithDefault } from './promotion';
import { byPreference, isFactory, takesNumbersAsTensors } from './schema';
import { Signature, type Call } from './signature';

/** How an operator is presented. */
export interface OperatorForm {
  /** What errors call it. */
  label: string;
  /** Whether `this` is the operator's `self`. */
  asMethod?: boolean;
  /** Whether every tensor that is only read may be a number. */
  numbersAsTensors?: boolean;
  /** The only overload to consider. */
  overload?: string;
}

class Operator {
  readonly #signatures: Signature[];
  #generatorsFirst: Signature[] | undefined;
  /** Absent while the first overload has fitted every call. */
  #choices: Choices | undefined;

  constructor(
    private readonly name: string,
    private readonly form: OperatorForm,
  ) {
    const { asMethod = false, numbersAsTensors = takesNumbersAsTensors.test(name) } = form;
    const applies = ({ overload, parameters }: NativeOverload): boolean =>
      overload === (form.overload ?? overload) &&
      (!asMethod || parameters.some(({ name }) => name === 'self'));
    const overloads = native.overloads(name).filter(applies).sort(byPreference);
    if (overloads.length === 0)
      throw new Error(`${form.label}: libtorch ${native.torchVersion} has no such operator.`);
    this.#signatures = Array.from(
      overloads,
      (overload) => new Signature(overload, asMethod, numbersAsTensors),
    );
  }

  call(call: Call): unknown {
    if (call.named?.out !== undefined) call = this.#placedByOut(call);
    const signatures = hasStandIn()
      ? (this.#generatorsFirst ??= this.#signatures.toSorted(
          (a, b) => Number(b.takesGenerator) - Number(a.takesGenerator),
        ))
      : this.#signatures;
    const isUsualOrder = signatures === this.#signatures;
    const first = isUsualOrder ? (this.#choices?.first(call) ?? 0) : 0;
    for (let pass = 0; pass < 2; pass++) {
      for (let index = pass > 0 ? 0 : first; index < signatures.length; index++) {
        const signature = signatures[index];
        const values = signature.arrange(call);
        const lowered = values && signature.lower(values, pass > 0);
        if (!lowered) continue;
        if (isUsualOrder && pass === 0 && index > first)
          (this.#choices ??= new Choices()).remember(call, index);
        const result = this.#run(signature, values, lowered);
        return call.named?.requiresGrad ? (result as Tensor).requiresGrad_() : result;
      }
    }
    throw new TypeError(explainMismatch(this.form.label, signatures, call));
  }

  /** A factory's `out` overloads take no dtype or device. Python lets a call repeat those that `out` has. */
  #placedByOut(call: Call): Call {
    const { dtype, device, layout, requiresGrad, ...named } = call.named!;
    const { out } = named;
    if (!(out instanceof Tensor) || !this.#signatures.some(({ overload }) => isFactory(overload)))
      return call;
    const placed = (dtype ?? out.dtype) === out.dtype && (device ?? out.device) === out.device;
    if (placed && (layout ?? 'strided') === 'strided' && !requiresGrad) return { ...call, named };
    throw new TypeError(
      `${this.form.label}: 'out' is ${describe(out)}, which settles the dtype, device and requiresGrad. Leave those out.`,
    );
  }

  /** Unreachable tensors may hold the memory that is lacking. An operator that writes may be half done, so it is not repeated. */
  #run(signature: Signature, values: unknown[], lowered: unknown[]): unknown {
    try {
      return this.#attempt(signature, values, lowered);
    } catch (error) {
      if (!(error instanceof OutOfMemoryError)) throw error;
      collectGarbage();
      if (signature.overload.parameters.some(({ written }) => written)) throw error;
      return this.#attempt(signature, values, lowered);
    }
  }

  #attempt(signature: Signature, values: unknown[], lowered: unknown[]): unknown {
    const { call } = signature.overload;
    const dtype = getDefaultDtype();
    if (dtype === 'float32') return signature.lift(call(...lowered), values);
    return runWithDefault(dtype, this.name, signature, values, (changed) =>
      signature.lift(call(...(changed === values ? lowered : signature.lower(changed, true)!)), changed),
    );
  }
}

/** Why a call that asks for a GPU cannot have one. libtorch would only say that it lacks a kernel or a library. */
function missingCuda({ positional, named }: Call): string | undefined {
  const asks = [...positional, named?.device].some((value) => isDevice(value) && value.startsWith('cuda'));
  const reason = asks && unavailableReason();
  return reason ? `CUDA is not available. ${reason}` : undefined;
}

/** The function for the ATen operator `name`. Its schemas are read at the first call. */
export function operator<F>(name: string, form: OperatorForm): F {
  let resolved: Operator | undefined;

  function invoke(this: Tensor, ...positional: unknown[]): unknown {
    const named = isPlainObject(positional.at(-1)) ? (positional.pop() as Call['named']) : undefined;
    while (positional.length > 0 && positional.at(-1) === undefined) positional.pop();
    const call = { receiver: form.asMethod ? this : undefined, positional, named };
    try {
      return (resolved ??= new Operator(name, form)).call(call);
    } catch (error) {
      if (!isNativeError(error)) throw error;
      const Kind = error.constructor as ErrorConstructor;
      const problem = missingCuda(call) ?? error.message;
      const explained = new Kind(`${form.label}: ${problem}\nReceived ${describeArguments(call)}.`);
      Error.captureStackTrace(explained, invoke);
      throw explained;
    }
  }
  return invoke as F;
}

/** Makes the functions of the namespace `path`, whose operators' names all start with `prefix`. */
export function functionsOf(path: string, prefix = ''): <F>(name: string) => F {
  return (name) =>
    operator(prefix + name, {
      get label() {
        return `${path}${camelCase(name)}`;
      },
    });
}
