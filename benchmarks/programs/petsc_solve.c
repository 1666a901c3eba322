/* Conjugate gradients on a five-point Laplacian. It prints the microseconds of one iteration. */
#include <petscdmda.h>
#include <petscksp.h>

static PetscErrorCode assemble(DM grid, Mat matrix) {
    DMDALocalInfo own;
    PetscCall(DMDAGetLocalInfo(grid, &own));
    for (PetscInt j = own.ys; j < own.ys + own.ym; j++)
        for (PetscInt i = own.xs; i < own.xs + own.xm; i++) {
            MatStencil points[] = {{.j = j, .i = i},     {.j = j - 1, .i = i}, {.j = j + 1, .i = i},
                                   {.j = j, .i = i - 1}, {.j = j, .i = i + 1}};
            PetscScalar weights[] = {4.001, -1, -1, -1, -1};
            PetscCall(MatSetValuesStencil(matrix, 1, points, 5, points, weights, INSERT_VALUES));
        }
    PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY);
}

static PetscErrorCode time_solves(PetscInt side, int solves) {
    DM grid;
    Mat matrix;
    Vec load, solution;
    KSP solver;
    PC preconditioner;
    PetscInt iterations;
    PetscCall(DMDACreate2d(PETSC_COMM_WORLD, DM_BOUNDARY_PERIODIC, DM_BOUNDARY_PERIODIC,
                           DMDA_STENCIL_STAR, side, side, PETSC_DECIDE, PETSC_DECIDE, 1, 1, NULL,
                           NULL, &grid));
    PetscCall(DMSetUp(grid));
    PetscCall(DMCreateMatrix(grid, &matrix));
    PetscCall(assemble(grid, matrix));
    PetscCall(MatCreateVecs(matrix, &solution, &load));
    PetscCall(VecSetRandom(load, NULL));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetType(solver, KSPCG));
    PetscCall(KSPGetPC(solver, &preconditioner));
    PetscCall(PCSetType(preconditioner, PCJACOBI));
    PetscCall(KSPSolve(solver, load, solution));

    double began = MPI_Wtime();
    for (int i = 0; i < solves; i++) PetscCall(KSPSolve(solver, load, solution));
    double seconds = MPI_Wtime() - began;
    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%d %f\n", (int)side, 1e6 * seconds / solves / iterations));
    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&load));
    PetscCall(VecDestroy(&solution));
    PetscCall(MatDestroy(&matrix));
    return DMDestroy(&grid);
}

int main(int argc, char **argv) {
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(time_solves(32, 200));
    PetscCall(time_solves(256, 2));
    return PetscFinalize();
}
