// The base of the activations that take only `inplace`.
import type { Arguments } from '../../common/arguments';
import { Module } from '../module';
import { bindLayer } from './common';

/** An activation whose only setting is whether it overwrites its input. */
export abstract class InPlaceActivation extends Module {
  inplace: boolean;

  constructor(...args: Arguments<{ inplace?: boolean }, ['inplace']>) {
    super();
    this.inplace = bindLayer(new.target, args, { inplace: false }).inplace;
  }

  override extraRepr(): string {
    return this.inplace ? 'inplace=True' : '';
  }
}
