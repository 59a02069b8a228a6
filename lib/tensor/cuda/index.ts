// `torch.cuda`.
export { unavailableReason, type DeviceProperties, type Gpu } from './addon';
export {
  deviceCount,
  isAvailable,
  currentDevice,
  setDevice,
  device,
  synchronize,
  getDeviceProperties,
  getDeviceName,
  getDeviceCapability,
  isBf16Supported,
} from './devices';
export * from './memory';
export * from './random';
export * from './streams';
