// A parameter at stage 3. It keeps its identity and its shape, but has elements only while it is gathered.
import { empty, type DType, type Parameter, type Tensor } from '../../tensor';
import { dropMappedPages, paged, setResident, wasWritten, type FaultHandler } from '../../tensor/paging';
import { emptyInFile } from './files';
import type { ShardingSettings } from './settings';
import { Slot } from './slot';
import { forgetSpilled } from './spill';
import type { Transport } from './transport';

/** What the slots of one model share. */
export interface Paging {
  transport: Transport;
  settings: ShardingSettings;
  onFault: FaultHandler;
  /** Every slot, by the storage of each of its pages. */
  slots: Map<Tensor['storageId'], PagedSlot>;
}

/** A slot whose shard is the only lasting copy of its elements. */
export class PagedSlot extends Slot {
  /** The paged tensors that the parameter can be: one in its own dtype, and perhaps one in autocast's. */
  readonly #pages = new Map<DType, Tensor>();
  #page: Tensor | undefined;
  #hasShard = false;

  constructor(
    parameter: Parameter,
    private readonly paging: Paging,
  ) {
    super(parameter);
  }

  /** Whether the parameter has contents that are not this slot's: it is new, converted, or its `data` was set. */
  get isReplaced(): boolean {
    return this.parameter.storageId !== this.#page?.storageId;
  }

  /** Whether the parameter holds something that the shard may not. */
  get isChanged(): boolean {
    return this.isReplaced || wasWritten(this.parameter);
  }

  /** The memory of the gathered parameter. Writing to it is not a change, and autograd does not see it. */
  get memory(): Tensor {
    return this.parameter.storageBytes().view(this.dtype);
  }

  /** Moves a parameter's own contents into a page, where they stay until {@link release}. */
  pageIn(): void {
    const contents = this.parameter.detach();
    this.#forgetPages();
    this.usePage(contents.dtype);
    this.makeResident();
    this.parameter.data.copy_(contents);
  }

  /** Gives the parameter memory for a gather to fill. */
  makeResident(): void {
    setResident(this.parameter, true);
  }

  /** Copies this rank's part of the parameter to the shard. */
  store(): void {
    const { transport, settings } = this.paging;
    const own = transport.slice(this.parameter.detach());
    const { shape, dtype } = own;
    if (this.isReplaced || !this.#hasShard) {
      this.shard.data = settings.parametersInFiles
        ? emptyInFile(shape, dtype, settings.folder)
        : transport.memory.empty(own.numel(), dtype);
    }
    this.#hasShard = true;
    this.shard.copy_(own);
  }

  /** Frees the parameter's elements. */
  release(): void {
    if (this.isReplaced) {
      this.#forgetPages();
      this.usePage(this.dtype);
      forgetSpilled(this.parameter);
    }
    setResident(this.parameter, false);
    dropMappedPages(this.shard);
  }

  /** Switches the parameter to its page of `dtype`. It must not be gathered. */
  usePage(dtype: DType): void {
    const { parameter, paging } = this;
    let page = this.#pages.get(dtype);
    if (!page) {
      this.#pages.set(dtype, (page = paged(parameter.shape, dtype, parameter.device, paging.onFault).keep()));
      paging.slots.set(page.storageId, this);
    }
    parameter.data = this.#page = page;
  }

  /** Makes the parameter an ordinary one with these contents, and frees the rest. */
  close(contents: Tensor): void {
    this.parameter.data = contents;
    this.#forgetPages();
    this.shard.data = empty([0]);
  }

  #forgetPages(): void {
    for (const page of this.#pages.values()) {
      this.paging.slots.delete(page.storageId);
      page.dispose();
    }
    this.#pages.clear();
    this.#page = undefined;
  }
}
