# An image for an application that uses Fulmen, with no Python and no compiler in it. See docs/how-to/deploy.md.
# The application's `npm run build` writes dist, and its package.json depends on Fulmen or on tarballs beside it.
#
#   docker build -t app .                 # the CPU
#   docker build -t app --target cuda .   # then: docker run --gpus all app

FROM node:22-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json *.tgz ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:22-bookworm-slim AS app
ENV NODE_ENV=production
USER node
WORKDIR /home/node
# A volume that is mounted here takes this folder's owner.
RUN mkdir runs
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
# Not `npm start`: Node itself must get the SIGTERM.
CMD ["node", "dist/main.js"]

# pip only downloads the CUDA libtorch, so it stays behind in this stage.
FROM build AS cuda-setup
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
RUN FULMEN_CACHE=/opt/fulmen PIP_NO_CACHE_DIR=1 npx fulmen setup --cuda

FROM app AS cuda
ENV FULMEN_CACHE=/opt/fulmen
COPY --from=cuda-setup /opt/fulmen /opt/fulmen

# The last stage is the default.
FROM app AS cpu
