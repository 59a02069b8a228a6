// `torch.cuda`.
export { unavailableReason, type DeviceProperties, type Gpu } from './addon';
export * from './devices';
export * from './memory';
export * from './random';
export * from './streams';
