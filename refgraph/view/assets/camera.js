// Pan and zoom. A point of the graph is on the screen at `scale` times itself plus (x, y).

const READABLE = 0.75;

class Camera {
  x = 0;
  y = 0;
  scale = 1;

  constructor(screen, world, onClick, onMove) {
    Object.assign(this, { screen, world, onMove });
    this.#listen(onClick);
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.world.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
    this.onMove();
  }

  zoom(factor, x = this.screen.clientWidth / 2, y = this.screen.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, 0.002), 4);
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  // Shows all of a box; or its top, if all of it would be smaller than `least`.
  fit({ x, y, width, height }, least = 0) {
    const { clientWidth, clientHeight } = this.screen;
    const fitting = Math.min((clientWidth - 32) / width, (clientHeight - 32) / height, 1.25);
    this.scale = Math.max(fitting, least, 0.002);
    this.x = clientWidth / 2 - x * this.scale;
    this.y = Math.max((clientHeight - height * this.scale) / 2, 16) - y * this.scale;
    this.pan(0, 0);
  }

  // Moves only if the top of the box is out of sight, or the scale is below `least`.
  bring({ x, y, height }, least = READABLE) {
    const { clientWidth, clientHeight } = this.screen;
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    const bottom = top + Math.min(height, 60) * this.scale;
    const inSight = left > 40 && left < clientWidth - 40 && top > 0 && bottom < clientHeight;
    if (inSight && this.scale >= least) return;
    if (this.scale < least) this.scale = 1;
    [this.x, this.y] = [clientWidth / 2 - x * this.scale, clientHeight * 0.4 - y * this.scale];
    this.pan(0, 0);
  }

  #listen(onClick) {
    const pointers = new Map();
    const within = ({ clientX, clientY }) => {
      const { left, top } = this.screen.getBoundingClientRect();
      return [clientX - left, clientY - top];
    };
    let travelled = 0;
    this.screen.addEventListener("pointerdown", (event) => {
      if (event.button === 0) pointers.set(event.pointerId, within(event));
      travelled = 0;
    });
    this.screen.addEventListener("pointermove", (event) => {
      if (!event.buttons) pointers.delete(event.pointerId);
      if (!pointers.has(event.pointerId)) return;
      const [[x0, y0], [x, y]] = [pointers.get(event.pointerId), within(event)];
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      pointers.set(event.pointerId, [x, y]);
      travelled += Math.hypot(x - x0, y - y0);
      if (travelled > 4) this.screen.setPointerCapture(event.pointerId);
      if (!other) return this.pan(x - x0, y - y0);
      const apart = (x, y) => Math.hypot(x - other[0], y - other[1]) || 1;
      this.zoom(apart(x, y) / apart(x0, y0), ...other);
    });
    for (const name of ["pointerup", "pointercancel"]) {
      this.screen.addEventListener(name, (event) => pointers.delete(event.pointerId));
    }
    this.screen.addEventListener("click", (event) => travelled <= 4 && onClick(event));
    this.screen.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        // A pinch on a touchpad arrives as a wheel with Control.
        const [dx, dy] = [event.deltaX, event.deltaY].map(
          (delta) => delta * (event.deltaMode ? 16 : 1),
        );
        if (!event.ctrlKey && !event.metaKey) return this.pan(-dx, -dy);
        this.zoom(Math.exp(-Math.min(Math.max(dy, -30), 30) / 120), ...within(event));
      },
      { passive: false },
    );
  }
}
