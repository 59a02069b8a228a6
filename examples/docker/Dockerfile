# An image for an application that uses Fulmen, with no Python and no compiler in the result.
# The application's package.json depends on Fulmen's tarball, which lies beside it.
#
#   docker build -t app .                          # the CPU
#   docker build -t app --build-arg SETUP=--cuda . # then: docker run --gpus all app

FROM node:22-bookworm-slim AS setup
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
WORKDIR /app
COPY package.json package-lock.json fulmen-*.tgz ./
RUN npm ci --omit=dev --ignore-scripts
ARG SETUP=--no-cuda
RUN FULMEN_CACHE=/opt/fulmen PIP_NO_CACHE_DIR=1 npx fulmen setup "$SETUP"

FROM node:22-bookworm-slim
ENV FULMEN_CACHE=/opt/fulmen
COPY --from=setup /opt/fulmen /opt/fulmen
USER node
WORKDIR /home/node
COPY --chown=node . .
COPY --from=setup /app/node_modules node_modules
CMD ["node", "train.js"]
