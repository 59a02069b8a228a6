// Classes in plain JavaScript, so that `serialize` reads them exactly as they are written here.
/* global __filename */
const { LightningModule, nn } = require('fulmen');

/** Each has a closure or a private field, and `seen()` gives what that holds. */
const classes = {
  ArrayDefault: class {
    constructor(path, size = [28, 28]) {
      this.path = path;
      this.size = size;
      this.seen = () => [path, size];
    }
  },
  Commented: class {
    // constructor(other) {}
    constructor(path /* the file, (any) */) {
      this.path = path;
      this.seen = () => path;
    }
  },
  /* eslint-disable @typescript-eslint/no-unused-expressions */
  // prettier-ignore
  Minified: class{#e;constructor(e,{scale:t=1,...r}={},...n){this.path=e,this.s=t,this.r=r,this.n=n,this.#e=[e,t,r,n]}seen(){return this.#e}},
  Normalised: class {
    #length;
    constructor(path) {
      this.path = path;
      this.path = path.trim();
      this.#length = this.path.length;
    }
    seen() {
      return this.#length;
    }
  },
  KeptByMethod: class {
    constructor(path) {
      this.open(path);
    }
    open(path) {
      this.path = path;
      this.seen = () => path;
    }
  },
  KeptTwice: class {
    constructor(count) {
      this.left = count;
      this.count = count;
      this.seen = () => count;
    }
    take() {
      this.left = this.left - 1;
    }
  },
  Renamed: class extends LightningModule {
    constructor(e) {
      super({ size: e });
      this.seen = () => e;
    }
  },
  Wrapping: class extends LightningModule {
    constructor(name) {
      super({ lr: 1 });
      this.name = name;
      this.seen = () => name;
    }
  },
  Checked: class {
    constructor(epoch) {
      if (epoch < 0) throw new RangeError(`There is no epoch ${epoch}.`);
      this.epoch = epoch;
      if (!epoch) this.epoch = 1;
      this.seen = () => this.epoch;
    }
    next() {
      this.epoch++;
    }
  },
  Picking: class extends LightningModule {
    constructor(options) {
      super({ size: Reflect.get(options, 'size') });
      this.seen = () => options;
    }
  },
  Defaulting: class extends LightningModule {
    constructor(options) {
      const { size } = { size: 1, ...options };
      super({ size });
      this.seen = () => size;
    }
  },
  Saving: class extends LightningModule {
    constructor(options) {
      super({ lr: 1 });
      this.saveHyperparameters(options);
      this.seen = () => this.hparams;
    }
  },
  Ignoring: class extends LightningModule {
    // eslint-disable-next-line @typescript-eslint/no-unused-vars
    constructor(options) {
      super({ lr: 1 });
      this.seen = () => 1;
    }
  },
  Advancing: class {
    constructor(n) {
      this.n = n;
      this.seen = () => n;
    }
    next() {
      return this.n++;
    }
  },
  Stated: class {
    #size;
    constructor(half) {
      this.#size = 2 * half;
    }
    constructorArguments() {
      return [this.#size / 2];
    }
    seen() {
      return this.#size;
    }
  },

  // The arguments of these cannot be told from an instance.
  Doubled: class {
    constructor(n) {
      this.n = n;
      this.n *= 2;
      this.seen = () => this.n;
    }
  },
  DoubledByMethod: class {
    constructor(n) {
      this.n = n;
      this.grow();
      this.seen = () => n;
    }
    grow() {
      this.n = 2 * this.n;
    }
  },
  DoubledFirst: class {
    constructor(n) {
      n *= 2;
      this.n = n;
      this.seen = () => n;
    }
  },
  Clamped: class {
    constructor(n) {
      this.n = n;
      this.n = Math.min(n, 1);
      this.seen = () => n;
    }
  },
  Withholding: class extends LightningModule {
    constructor(n) {
      super({ lr: 1 });
      this.seen = () => n;
    }
  },
  Moving: class {
    constructor(start) {
      this.position = start;
      this.seen = () => start;
    }
    seek(position) {
      this.position = position;
    }
  },
  DoubledHparam: class extends LightningModule {
    constructor(n) {
      super({ n: 2 * n });
      this.seen = () => n;
    }
  },
  DerivedHparam: class extends LightningModule {
    constructor(n) {
      super({ size: 2 * n });
      this.seen = () => n;
    }
  },

  /** Only its text, and a static member, look private. */
  Public: class {
    static #made = 0;
    constructor(n) {
      // this.#n
      this.label = `a.#b ${n} ${++classes.Public.#made}`;
    }
  },
  /** Its private state is in a closure, which no text shows. */
  Hidden: class {
    constructor(start) {
      let count = start;
      Object.defineProperty(this, 'count', {
        get: () => count,
        set(value) {
          count = value;
        },
      });
    }
    constructorArguments() {
      return [0];
    }
    stateDict() {
      return { count: this.count };
    }
    loadStateDict({ count }) {
      this.count = count;
    }
  },
  Block: class extends nn.Module {
    #scale;
    constructor(factor) {
      super();
      this.scale = this.#scale = 2;
      this.factor = factor;
      this.layer = new nn.Linear(1, 1, { bias: false });
    }
    forward(x) {
      return this.layer.forward(x).mul(this.#scale);
    }
  },
  /** Its closure holds a block that has a constructor of its own. */
  Capturing: class extends nn.Module {
    constructor() {
      super();
      const block = (this.block = new classes.Block(3));
      this.run = (x) => block.forward(x);
    }
  },
  /** It gives such a block an argument that cannot travel, and a hook. */
  Hooking: class extends nn.Module {
    constructor() {
      super();
      this.block = new classes.Block(() => 3);
      this.block.registerForwardHook((_module, _inputs, output) => output.add(1));
      this.run = (x) => this.block.forward(x);
    }
  },
};

classes.Forwarding = class Forwarding extends classes.Stated {
  constructor(...args) {
    super(...args);
  }
};
classes.Reshaped = class Reshaped extends classes.Stated {
  constructor(quarter) {
    super(2 * quarter);
  }
};
for (const cls of Object.values(classes)) cls.source = __filename;
module.exports = { ...classes, Forwarding: classes.Forwarding, Reshaped: classes.Reshaped };
