! c = c + 2 * matmul(a, b), on arrays in Fortran's order.
program from_fortran
  use, intrinsic :: iso_c_binding
  use kernels
  implicit none

  ! hipfort declares these too.
  interface
    integer(c_int) function hipMallocManaged(memory, bytes, flags) bind(c, name="hipMallocManaged")
      import
      type(c_ptr), intent(out) :: memory
      integer(c_size_t), value :: bytes
      integer(c_int), value :: flags
    end function
    integer(c_int) function hipDeviceSynchronize() bind(c, name="hipDeviceSynchronize")
      import
    end function
  end interface

  integer(c_int64_t), parameter :: m = 48, k = 32, n = 40, one = 1
  real(c_float), pointer, contiguous :: a(:, :), b(:, :), c(:, :)
  type(tilekernel_status) :: status

  a => filled(m, k, 1.0)
  b => filled(k, n, 3.0)
  c => filled(m, n, 0.0)
  status = kernels_blas(c_null_ptr, a=c_loc(a), a_strides=[one, m], b=c_loc(b), b_strides=[one, k], alpha=2d0, &
                        c=c_loc(c), c_strides=[one, m], M=m, N=n, K=k)
  if (status%code /= 0) error stop tilekernel_message(status)
  if (hipDeviceSynchronize() /= 0) error stop "the kernel failed"
  print "(a, i0, a, i0)", "c(1, 1) = ", nint(c(1, 1)), ", and should be ", 6 * k

  status = kernels_transpose(c_null_ptr, src=c_loc(a), dst=c_loc(b), M=-m, N=k)
  print "(2a)", "A bad call: ", tilekernel_message(status)

contains

  function filled(rows, columns, value) result(matrix)
    integer(c_int64_t), intent(in) :: rows, columns
    real(c_float), intent(in) :: value
    real(c_float), pointer, contiguous :: matrix(:, :)
    type(c_ptr) :: memory
    if (hipMallocManaged(memory, rows * columns * c_sizeof(value), 1) /= 0) error stop "no GPU, or no memory on it"
    call c_f_pointer(memory, matrix, [rows, columns])
    matrix = value
  end function

end program
