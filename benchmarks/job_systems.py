"""The systems of `jobs.py`: finite elements on shaken grids, staggered grids, and a circuit.

A job has a matrix "A", and "loads" as rows. It may also have:

    mass     each load is increased by this times the last answer
    values   a row of A's values for each load
    modes    the near null space, and the "points" of the nodes
    rtol     its own goal, where rounding forbids the usual one
"""

from __future__ import annotations

import argparse
import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

Job = dict[str, Any]
SHAKE = 0.15  # of the spacing


class Mesh:
    """A box whose first side is 1 long. Each cell of its grid is cut into simplices."""

    def __init__(self, rng: np.random.Generator, *sides: int, flattening: float = 1) -> None:
        axes, grid = len(sides), np.indices(sides).reshape(len(sides), -1).T
        self.is_inner = ((grid > 0) & (grid < np.subtract(sides, 1))).all(axis=1)
        shaken = grid + self.is_inner[:, None] * rng.uniform(-SHAKE, SHAKE, grid.shape)
        self.points = shaken / (sides[0] - 1)
        self.points[:, -1] /= flattening
        corners = np.flatnonzero((grid < np.subtract(sides, 1)).all(axis=1))
        strides = [math.prod(sides[axis + 1 :]) for axis in range(axes)]
        paths = [np.cumsum([0, *order]) for order in itertools.permutations(strides)]
        self.cells = (corners[:, None, None] + paths).reshape(-1, axes + 1).astype(np.int32)
        vertices = self.points[self.cells]
        edges = vertices[:, 1:] - vertices[:, :1]
        others = np.linalg.inv(edges).mT
        self.gradients = np.concatenate([-others.sum(axis=1, keepdims=True), others], axis=1)
        self.volumes = abs(np.linalg.det(edges)) / math.factorial(axes)
        self.centres = vertices.mean(axis=1)

    def assembled(self, local: np.ndarray, unknowns: np.ndarray | None = None) -> sp.csr_array:
        """From each cell's integrands, by test and trial function. Nodes are the usual unknowns."""
        unknowns = self.cells if unknowns is None else unknowns
        values = local * self.volumes[:, None, None]
        rows, cols = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        return sp.coo_array((values.ravel(), (rows.ravel(), cols.ravel()))).tocsr()

    def stiffness(self, conductivity: Any = 1.0) -> sp.csr_array:
        products = self.gradients @ self.gradients.mT
        return self.assembled(np.reshape(conductivity, (-1, 1, 1)) * products)

    def mass(self) -> sp.csr_array:
        count = self.cells.shape[1]
        return self.assembled((1 + np.eye(count)) / (count * (count + 1)))

    def interior(self, A: sp.csr_array) -> sp.csr_array:
        return A[self.is_inner][:, self.is_inner]

    def unit_load(self) -> np.ndarray:
        return self.mass().sum(axis=1)[None, self.is_inner]


class StaggeredGrid:
    """A unit box with a pressure in each cell, and a normal velocity on each inner face."""

    def __init__(self, cells: int, axes: int) -> None:
        self.cells, self.axes = cells, range(axes)
        self.jump = cells * (sp.eye_array(cells - 1, cells, k=1) - sp.eye_array(cells - 1, cells))
        self.mean = abs(self.jump) / (2 * cells)  # both take cells to faces

    def along(self, component: int, maps: dict[int, Any]) -> sp.csr_array:
        """One-dimensional maps for some axes, whose results lie on that component's faces."""
        lengths = (self.cells - (axis == component) for axis in self.axes)
        factors = [maps.get(axis, sp.eye_array(length)) for axis, length in enumerate(lengths)]
        return reduce(partial(sp.kron, format="csr"), factors)

    def viscous(self) -> sp.csr_array:
        """Minus the Laplacian of a velocity that is zero on the walls."""
        walls = np.zeros(self.cells)
        walls[[0, -1]] = 2 * self.cells**2
        across, beside = self.jump @ self.jump.T, self.jump.T @ self.jump + sp.diags_array(walls)
        blocks = [
            sum(self.along(c, {axis: across if axis == c else beside}) for axis in self.axes)
            for c in self.axes
        ]
        return sp.block_diag(blocks, "csr")

    def transport(self, velocity: np.ndarray) -> sp.csr_array:
        """The Jacobian of `(u · ∇) u`, by central differences."""
        parts = np.split(velocity, len(self.axes))
        blocks: list[list[Any]] = [[0] * len(parts) for _ in parts]
        for c, a in itertools.product(self.axes, repeat=2):
            centred = -self.mean @ self.jump.T if a == c else self.mean.T @ self.jump
            slope = self.along(c, {a: centred})
            carried = self.along(c, {} if a == c else {c: self.mean, a: self.mean.T})
            blocks[c][c] += sp.diags_array(carried @ parts[a]) @ slope
            blocks[c][a] += sp.diags_array(slope @ parts[c]) @ carried
        return sp.block_array(blocks, format="csr")

    def swirl(self, turns: int) -> np.ndarray:
        """A velocity with so many vortices along each of the first two axes."""
        centres, parts = (np.arange(self.cells) + 0.5) / self.cells, []
        for c in self.axes:
            lines = [self.mean @ centres if axis == c else centres for axis in self.axes]
            x, y = (turns * np.pi * at.ravel() for at in np.meshgrid(*lines, indexing="ij")[:2])
            parts.append([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y), 0 * x][c])
        return np.concatenate(parts)

    def constrained(self, A: sp.csr_array, force: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
        """The saddle point that keeps the divergence zero, and its load. One pressure is fixed."""
        gradient = sp.vstack([self.along(c, {c: self.jump}) for c in self.axes], "csr")[:, 1:]
        gradient = gradient * self.cells  # in units that make both blocks of one size
        whole = sp.block_array([[A, gradient], [gradient.T, None]], format="csr")
        whole.eliminate_zeros()
        return whole / self.cells**2, np.pad(force, (0, gradient.shape[1]))


def in_one_pattern(steps: list[tuple[Any, np.ndarray]]) -> Job:
    """A job from each step's matrix and load."""
    matrices, shape = [A.tocoo() for A, _ in steps], steps[0][0].shape
    places = [np.ravel_multi_index(A.coords, shape) for A in matrices]
    union = np.unique(np.concatenate(places))
    values = [
        np.bincount(union.searchsorted(own), A.data, len(union))
        for A, own in zip(matrices, places, strict=True)
    ]
    A = sp.csr_array((values[0], np.unravel_index(union, shape)), shape)
    return {"A": A, "values": np.array(values), "loads": np.array([load for _, load in steps])}


def potential(rng: np.random.Generator, size: float) -> Job:
    """One solve of Poisson's equation in a cube."""
    mesh = Mesh(rng, *[round(64 * size ** (1 / 3))] * 3)
    return {"A": mesh.interior(mesh.stiffness()), "loads": mesh.unit_load()}


def strata(rng: np.random.Generator, size: float) -> Job:
    """One solve in a plane, whose folded layers differ in conductivity a thousandfold."""
    mesh = Mesh(rng, *[round(600 * size**0.5)] * 2)
    x, y = mesh.centres.T
    layers = (10 * (y + 0.1 * np.sin(9 * x) + 0.1)).astype(int)
    conductivity = np.geomspace(1, 1000, 13)[rng.permutation(13)][layers]
    return {"A": mesh.interior(mesh.stiffness(conductivity)), "loads": mesh.unit_load()}


def sagging(mesh: Mesh, lame: float) -> Job:
    """Elasticity under gravity, for a body that is fixed at one end. The shear modulus is 1."""
    laplacian, slopes = mesh.stiffness(), mesh.gradients.transpose(2, 0, 1)
    K = sp.kron(laplacian, sp.eye_array(3), "csr")
    for i, j in itertools.product(range(3), repeat=2):
        local = slopes[i][:, :, None] * slopes[j][:, None, :]
        place = sp.coo_array(([1.0], ([i], [j])), (3, 3))
        K += sp.kron(mesh.assembled(lame * local + local.mT), place, "csr")
    fixed = np.count_nonzero(mesh.points[:, 0] == 0)
    points, weights = mesh.points[fixed:], mesh.mass().sum(axis=1)[fixed:]
    shifts = np.kron(np.ones((len(points), 1)), np.eye(3))
    turns = np.cross(np.eye(3), points[:, None]).mT.reshape(-1, 3)
    A, loads = K[3 * fixed :, 3 * fixed :], np.kron(weights, [[0, 0, -1]])
    return {"A": A, "loads": loads, "modes": np.hstack([shifts, turns]), "points": points}


def beam(rng: np.random.Generator, size: float) -> Job:
    """One solve of elasticity, for a beam."""
    width = round(20 * size ** (1 / 3))
    return sagging(Mesh(rng, 5 * width, width, width), lame=1.5)


def eddies(rng: np.random.Generator, size: float) -> Job:
    """One unsymmetric solve: diffusion in a flow of two eddies."""
    mesh = Mesh(rng, *[round(450 * size**0.5)] * 2)
    x, y = np.pi * mesh.centres.T
    flow = np.stack([np.sin(2 * x) * np.cos(y), -2 * np.cos(2 * x) * np.sin(y)], axis=1)
    transport = mesh.assembled(np.ones((3, 1)) / 3 * (mesh.gradients @ flow[:, :, None]).mT)
    return {"A": mesh.interior(mesh.stiffness(0.005) + transport), "loads": mesh.unit_load()}


def loads(rng: np.random.Generator, size: float) -> Job:
    """Sixteen random right-hand sides for the strata, one at a time."""
    A = strata(rng, 0.8 * size)["A"]
    return {"A": A, "loads": rng.standard_normal((16, A.shape[0]))}


def welding(rng: np.random.Generator, size: float) -> Job:
    """Eighty implicit steps of the heat equation, while a source crosses the cube."""
    mesh = Mesh(rng, *[round(48 * size ** (1 / 3))] * 3)
    mass, points = mesh.interior(mesh.mass()), mesh.points[mesh.is_inner]
    track = np.linspace([0.2, 0.3, 0.5], [0.8, 0.7, 0.5], 80)
    sources = [mass @ np.exp(-np.square((points - at) / 0.12).sum(axis=1)) for at in track]
    A = mass + mesh.interior(mesh.stiffness(1e-3))
    return {"A": A, "loads": np.array(sources), "mass": mass}


def stokes(rng: np.random.Generator, size: float, axes: int = 2) -> Job:
    """One symmetric saddle point: slow flow in a square or a cube."""
    grid = StaggeredGrid(round({2: 170, 3: 21}[axes] * size ** (1 / axes)), axes)
    force = grid.swirl(1) + rng.uniform(0.5, 1) * grid.swirl(2)
    A, load = grid.constrained(grid.viscous(), force)
    return {"A": A, "loads": load[None]}


def flow(rng: np.random.Generator, size: float) -> Job:
    """Five unsymmetric saddle points: Navier-Stokes Jacobians, at flows that approach a vortex."""
    grid, steps = StaggeredGrid(round(120 * size**0.5), 2), []
    viscous = grid.viscous() / rng.uniform(250, 350)
    for distance in (0.8, 0.4, 0.1, 1e-2, 1e-4):
        error = distance * (grid.swirl(3) - grid.swirl(1))
        jacobian = viscous + grid.transport(grid.swirl(1) + error)
        steps.append(grid.constrained(jacobian, jacobian @ error))
    return in_one_pattern(steps)


def waves(rng: np.random.Generator, size: float) -> Job:
    """One complex symmetric solve: Helmholtz's equation, between walls that absorb."""
    mesh = Mesh(rng, *[side := round(290 * size**0.5)] * 2)
    wavenumber = 2 * np.pi * side / 14  # so many nodes to a wave
    walls = sp.diags_array(~mesh.is_inner / (side - 1))
    A = mesh.stiffness() - wavenumber**2 * mesh.mass() + 1j * wavenumber * walls
    source = np.exp(-np.square(side * (mesh.points - [0.3, 0.4])).sum(axis=1) / 4)
    return {"A": A, "loads": source[None].astype(complex)}


def plate(rng: np.random.Generator, size: float) -> Job:
    """One solve of elasticity, for a plate of two layers of flat cells."""
    side = round(75 * size**0.5)
    return sagging(Mesh(rng, side, side, 3, flattening=2.5), lame=1.5) | {"rtol": 1e-6}


def rubber(rng: np.random.Generator, size: float) -> Job:
    """One solve of elasticity, with a Poisson ratio of 0.4999."""
    width = round(17 * size ** (1 / 3))
    return sagging(Mesh(rng, 3 * width, width, width), lame=4999) | {"rtol": 1e-6}


def induction(rng: np.random.Generator, size: float) -> Job:
    """One solve of `curl curl E + E = J` in a cube, with an unknown on each edge."""
    mesh = Mesh(rng, *[round(21 * size ** (1 / 3))] * 3)
    tail, head = np.triu_indices(4, 1)  # a cell's nodes ascend, so cells agree on directions
    square = (len(mesh.points),) * 2
    names = np.ravel_multi_index((mesh.cells[:, tail], mesh.cells[:, head]), square)
    names, edges = np.unique(names, return_inverse=True)
    edges, slopes = edges.reshape(-1, 6), mesh.gradients
    curls = 2 * np.cross(slopes[:, tail], slopes[:, head])
    nodal, products = (1 + np.eye(4)) / 20, slopes @ slopes.mT
    terms = (1, tail, head), (-1, head, tail)  # an edge's function is λ ∇μ - μ ∇λ
    overlaps = sum(
        s * t * nodal[np.ix_(i, k)] * products[:, j][:, :, m]
        for (s, i, j), (t, k, m) in itertools.product(terms, repeat=2)
    )
    ends = np.array(np.unravel_index(names, square))
    (start, stop), is_free = mesh.points[ends], mesh.is_inner[ends].any(axis=0)
    current = (np.sin(2 * (start + stop))[:, [1, 2, 0]] * (stop - start)).sum(axis=1)
    A, load = mesh.assembled(curls @ curls.mT + overlaps, edges), mesh.assembled(overlaps, edges)
    return {"A": A[is_free][:, is_free], "loads": (load @ current)[None, is_free]}


def circuit(rng: np.random.Generator, size: float) -> Job:
    """A hundred steps of modified nodal analysis, in which transistors swing over nine decades."""
    grid = np.arange((side := round(105 * size**0.5)) ** 2).reshape(side, side)
    bonds = np.hstack([[g[1:].ravel(), g[:-1].ravel()] for g in (grid, grid.T)])
    drain, source = bonds[:, rng.random(bonds.shape[1]) < 0.65]
    nodes, branches = sp.eye_array(grid.size, format="csr"), len(drain)
    incidence, gates = nodes[drain] - nodes[source], nodes[drain]
    supplies = nodes[rng.permutation(grid.size)[: side + 1]]
    leaks = sp.diags_array(np.exp(rng.uniform(-18, -12, grid.size)))
    is_active, delays = rng.random(branches) < 0.25, rng.random(branches)
    resting, drawn = np.exp(rng.uniform(-11, -2, branches)), rng.normal(0, 1e-5, grid.size)
    steps = []
    for time in np.linspace(0, 2, 100):
        swing = np.exp(-10.4 * (1 + np.cos(2 * np.pi * (time - delays))))
        conductances = np.where(is_active, swing, resting)[:, None]
        currents = (incidence + gates * (0.4 * is_active[:, None])) * conductances
        A = sp.block_array([[incidence.T @ currents + leaks, supplies.T], [supplies, None]])
        steps.append((A, np.r_[drawn * np.cos(time), 2 + np.cos(5 * time + delays[: side + 1])]))
    return in_one_pattern(steps)


FOR_MULTIGRID = potential, strata, beam, eddies, loads, welding
FOR_FACTORS = stokes, flow, waves, plate, rubber, induction, circuit
USUAL = [make.__name__ for make in FOR_MULTIGRID + FOR_FACTORS]
JOBS: dict[str, Callable[[np.random.Generator, float], Job]] = {
    **dict(zip(USUAL, FOR_MULTIGRID + FOR_FACTORS, strict=True)),
    "stokes-3d": partial(stokes, axes=3),
}


def job_or_folder(name: str) -> str:
    """An argument's type."""
    if name not in JOBS and not Path(name, "A.npz").exists():
        raise argparse.ArgumentTypeError(f"{name} has no A.npz, and is none of {', '.join(JOBS)}")
    return name


def find_job(name: str, size: float = 1, seed: int = 0) -> Job:
    """One of JOBS, or a folder with a file for each part of a job. Its loads are in b.npy."""
    if name in JOBS:
        return JOBS[name](np.random.default_rng(seed), size)
    job = {file.stem: np.load(file) for file in Path(name).glob("*.npy")}
    job |= {file.stem: sp.csr_array(sp.load_npz(file)) for file in Path(name).glob("*.npz")}
    if "values" in job and not job["A"].has_canonical_format:
        raise ValueError(f"{name}: with values.npy, A.npz must be sorted CSR without duplicates")
    given = np.atleast_2d(job.pop("b"))
    return job | {"loads": given.astype(np.result_type(given, job["A"].dtype))}
