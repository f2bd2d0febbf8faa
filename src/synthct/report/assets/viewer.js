"use strict";
// Indices are (slice, row, column). The orientation of each plane comes with the data.

async function unpack(layer) {
  const text = atob(layer.voxels);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const codes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (let i = 1; i < codes.length; i++) codes[i] += codes[i - 1];
  layer.voxels = codes;
}

const transform = (matrix, [a, b, c]) =>
  matrix.slice(0, 3).map((row) => row[0] * a + row[1] * b + row[2] * c + row[3]);

// Values beyond the ends of a scale were clipped.
function valueText({ values }, code) {
  if (code === values.length - 1) return `\u2265 ${values[code]}`;
  return code === 0 && values[0] !== 0 ? `\u2264 ${values[0]}` : values[code];
}

class Viewer {
  constructor(root, data) {
    Object.assign(this, data, { root });
    this.form = root.querySelector("form");
    this.fields = this.form.elements;
    this.canvases = this.all("canvas");
    this.sliders = this.all("[name=slice]");
    this.planes.forEach((plane, n) => this.listen(plane, this.canvases[n], this.sliders[n]));
    this.form.addEventListener("input", () => this.draw());
    const size = this.spacing.map((mm) => mm.toFixed(1)).join(" x ");
    this.fields.voxels.value = `Shown in voxels of ${size} mm, with rounded values.`;
    this.draw();
    root.classList.add("ready");
  }

  all(selector) {
    return [...this.root.querySelectorAll(selector)];
  }

  listen(plane, canvas, slider) {
    const toSlice = (index) => this.moveTo(this.focus.with(plane.through, index));
    slider.max = this.shape[plane.through] - 1;
    slider.addEventListener("input", () => (this.focus[plane.through] = slider.valueAsNumber));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      toSlice(this.focus[plane.through] - Math.sign(event.deltaY));
    });
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (!event.buttons) return;
      const box = canvas.getBoundingClientRect();
      const column = ((event.clientX - box.left) / box.width) * this.shape[plane.across] - 0.5;
      const row = ((event.clientY - box.top) / box.height) * this.shape[plane.down] - 0.5;
      this.moveTo(this.indexAt(plane, row, column));
    };
  }

  moveTo(index) {
    this.focus = index.map((at, axis) => Math.max(0, Math.min(Math.round(at), this.shape[axis] - 1)));
    this.draw();
  }

  // Converts a picture's row to an array index. It is its own inverse.
  orientRow(plane, row) {
    return plane.rows_reversed ? this.shape[plane.down] - 1 - row : row;
  }

  indexAt(plane, row, column) {
    const index = [...this.focus];
    index[plane.down] = this.orientRow(plane, row);
    index[plane.across] = column;
    return index;
  }

  offset([slice, row, column]) {
    return (slice * this.shape[1] + row) * this.shape[2] + column;
  }

  greys(image) {
    if (!image.windowed) return image.palette.map(([red]) => red);
    const [low, high] = this.fields.window.value.split(",").map(Number);
    return Uint8ClampedArray.from(image.values, (hu) => (255 * (hu - low)) / (high - low));
  }

  draw() {
    const ticked = this.all("[name=outline]");
    this.planes.forEach((plane, n) => {
      const canvas = this.canvases[n];
      const context = canvas.getContext("2d");
      const scale = [canvas.width / this.shape[plane.across], canvas.height / this.shape[plane.down]];
      context.drawImage(this.slice(plane), 0, 0, canvas.width, canvas.height);
      this.outlines.forEach((outline, k) => ticked[k].checked && this.trace(context, plane, outline, scale));
      this.cross(context, plane, scale);
      this.sliders[n].value = this.focus[plane.through];
    });
    this.all(".bar").forEach((bar, n) => (bar.hidden = n !== this.fields.overlay.selectedIndex));
    this.fields.readout.value = this.readout();
  }

  slice(plane) {
    const { first, second, blend, overlay, opacity } = this.fields;
    const [under, over] = [first, second].map((choice) => this.images[choice.selectedIndex]);
    const [underGreys, overGreys] = [this.greys(under), this.greys(over)];
    const [mix, strength] = [blend.valueAsNumber, opacity.valueAsNumber / 255];
    const overlayLayer = this.overlays[overlay.selectedIndex];
    const picture = new ImageData(this.shape[plane.across], this.shape[plane.down]);
    for (let row = 0, out = 0; row < picture.height; row++) {
      for (let column = 0; column < picture.width; column++) {
        const at = this.offset(this.indexAt(plane, row, column));
        const grey = underGreys[under.voxels[at]] * (1 - mix) + overGreys[over.voxels[at]] * mix;
        const colour = overlayLayer ? overlayLayer.palette[overlayLayer.voxels[at]] : [0, 0, 0, 0];
        const share = colour[3] * strength;
        for (let c = 0; c < 3; c++) picture.data[out++] = grey * (1 - share) + colour[c] * share;
        picture.data[out++] = 255;
      }
    }
    const canvas = new OffscreenCanvas(picture.width, picture.height);
    canvas.getContext("2d").putImageData(picture, 0, 0);
    return canvas;
  }

  trace(context, plane, outline, [wide, tall]) {
    const [rows, columns] = [this.shape[plane.down], this.shape[plane.across]];
    const rowBytes = Math.ceil(this.shape[2] / 8);
    let above = new Uint8Array(columns + 1);
    context.beginPath();
    for (let row = 0; row <= rows; row++) {
      const inside = new Uint8Array(columns + 1);
      for (let column = 0; column <= columns; column++) {
        if (row < rows && column < columns) {
          const [k, j, i] = this.indexAt(plane, row, column);
          inside[column] = (outline.voxels[(k * this.shape[1] + j) * rowBytes + (i >> 3)] >> (7 - (i & 7))) & 1;
        }
        if (inside[column] !== above[column]) context.rect(column * wide, row * tall - 0.75, wide, 1.5);
        if (inside[column] !== (inside[column - 1] ?? 0)) context.rect(column * wide - 0.75, row * tall, 1.5, tall);
      }
      above = inside;
    }
    context.fillStyle = outline.colour;
    context.fill();
  }

  cross(context, plane, [wide, tall]) {
    const x = Math.floor((this.focus[plane.across] + 0.5) * wide);
    const y = Math.floor((this.orientRow(plane, this.focus[plane.down]) + 0.5) * tall);
    context.fillStyle = "#38e0ff";
    for (const start of [-18, 7]) {
      context.fillRect(x + start, y, 12, 1);
      context.fillRect(x, y + start, 1, 12);
    }
  }

  readout() {
    const at = this.offset(this.focus);
    const named = (layers, choice) => layers.map((layer, n) => [choice.options[n].text, layer]);
    const values = [...named(this.images, this.fields.first), ...named(this.overlays, this.fields.overlay)]
      .filter(([, layer]) => layer.palette[layer.voxels[at]][3] > 0)
      .map(([name, layer]) => `${name} ${valueText(layer, layer.voxels[at])} ${layer.unit}`.trim());
    const point = transform(this.toPatient, this.focus).map((mm) => mm.toFixed(1));
    return [`(${point.join(", ")}) mm LPS`, ...values].join(" \u00b7 ");
  }
}

async function openViewer(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  await Promise.all([...data.images, ...data.overlays, ...data.outlines].map(unpack));
  return new Viewer(root, data);
}

const viewers = new Map([...document.querySelectorAll(".viewer")].map((root) => [root, openViewer(root)]));
for (const button of document.querySelectorAll("[data-where]")) {
  const opened = viewers.get(button.closest("section").querySelector(".viewer"));
  button.disabled = !opened;
  button.onclick = async () => {
    const viewer = await opened;
    viewer.moveTo(transform(viewer.toIndex, button.dataset.where.split(",").map(Number)));
    viewer.root.scrollIntoView({ block: "center" });
  };
}
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
