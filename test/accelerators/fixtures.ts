import { CPUAccelerator } from 'fulmen';

/** Takes as many processes as it is told, where `devices` leaves the choice open. */
export class Cores extends CPUAccelerator {
  static source = __filename;

  constructor(readonly options: { count: number }) {
    super();
  }

  override autoDeviceCount(): number {
    return this.options.count;
  }
}
