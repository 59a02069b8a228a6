// `fulmen/testing`.
export { assertClose, type CloseOptions } from './assert-close';
