// Classes by name: what lets an option such as `strategy: 'ddp'` stand for a class and its constructor's argument.
import { checkChoice, checkOptions } from './arguments';
import { MisconfigurationError } from './errors';
import { describe } from './values';

/** Options of a registry's `register`. */
export interface RegisterOptions<Params> {
  description?: string;
  /** Replace an entry of the same name. */
  override?: boolean;
  /** The constructor's argument. */
  initParams?: Params;
}

/** What a name stands for. */
export interface Registration<Class> {
  plugin: Class;
  description: string;
  initParams: Readonly<Record<string, unknown>>;
}

/** The base of the registries of strategies and accelerators. */
export class Registry<Product extends object> {
  readonly #entries = new Map<string, Registration<new (initParams: never) => object>>();

  /** @internal `title` and `kind` word the errors. */
  constructor(
    private readonly title: string,
    private readonly kind: string,
  ) {}

  /** Makes `name` stand for `new plugin(initParams)`. */
  register<Params>(
    name: string,
    plugin: new (initParams: Params) => object,
    options: RegisterOptions<NoInfer<Params>> = {},
  ): void {
    const call = `${this.title}.register`;
    checkOptions(call, options, ['description', 'override', 'initParams']);
    if (typeof name !== 'string' || typeof plugin !== 'function') {
      throw new TypeError(
        `${call}: expected a name and a class, received ${describe(name)} and ${describe(plugin)}.`,
      );
    }
    if (this.has(name) && !options.override) {
      throw new MisconfigurationError(`${call}: '${name}' is taken. Pass override: true to replace it.`);
    }
    const { description = '', initParams } = options;
    this.#entries.set(name, { plugin, description, initParams: { ...initParams } });
  }

  /** Whether `name` is registered. */
  has(name: string): boolean {
    return this.#entries.has(name);
  }

  /** What `name` stands for. */
  entry(name: string): Registration<new (initParams: never) => object> {
    return this.#entries.get(checkChoice(this.title, this.kind, name, this.names()))!;
  }

  /** A new instance of what `name` stands for. */
  get<T extends object = Product>(name: string): T {
    const { plugin, initParams } = this.entry(name);
    return new plugin({ ...initParams } as never) as T;
  }

  /** Forgets `name`. */
  remove(name: string): void {
    this.entry(name);
    this.#entries.delete(name);
  }

  /** All registered names. */
  names(): string[] {
    return [...this.#entries.keys()];
  }
}
