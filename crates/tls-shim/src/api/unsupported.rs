//! The rest of libssl's names. Each queues an error that names it, and fails as its type allows.
//!
//! They are here so that any program loads. On x86-64 a function may ignore its arguments, and
//! numbers and pointers are returned in the same register.

use std::sync::Once;

use crate::error::{log, unsupported};

macro_rules! fail_with {
    ($failure:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> isize {
            unsupported(stringify!($name));
            $failure
        }
    )*};
}

/// These return nothing, so their caller will not look for an error.
macro_rules! complain {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            static ONCE: Once = Once::new();
            unsupported(stringify!($name));
            ONCE.call_once(|| log(concat!(stringify!($name), " is not supported, and does nothing")));
        }
    )*};
}

fail_with! {
    0;
    BIO_f_ssl BIO_new_buffer_ssl_connect BIO_new_ssl BIO_new_ssl_connect BIO_ssl_copy_session_id
    DTLS_client_method DTLS_get_data_mtu DTLS_method DTLS_server_method DTLSv1_2_client_method
    DTLSv1_2_method DTLSv1_2_server_method DTLSv1_client_method DTLSv1_method DTLSv1_server_method
    ERR_load_SSL_strings OPENSSL_cipher_name OSSL_default_cipher_list OSSL_default_ciphersuites
    PEM_read_SSL_SESSION PEM_read_bio_SSL_SESSION PEM_write_SSL_SESSION PEM_write_bio_SSL_SESSION
    SRP_Calc_A_param SSL_CIPHER_get_auth_nid SSL_CIPHER_get_cipher_nid SSL_CIPHER_get_digest_nid
    SSL_CIPHER_get_handshake_digest SSL_CIPHER_get_id SSL_CIPHER_get_kx_nid
    SSL_CIPHER_get_protocol_id SSL_CIPHER_get_version SSL_CIPHER_is_aead SSL_CIPHER_standard_name
    SSL_COMP_get0_name SSL_COMP_get_id SSL_COMP_get_name SSL_COMP_set0_compression_methods
    SSL_CONF_CTX_clear_flags SSL_CONF_CTX_set1_prefix SSL_CONF_cmd_argv SSL_CTX_SRP_CTX_free
    SSL_CTX_SRP_CTX_init SSL_CTX_add1_to_CA_list SSL_CTX_add_client_CA SSL_CTX_add_client_custom_ext
    SSL_CTX_add_custom_ext SSL_CTX_add_server_custom_ext SSL_CTX_add_session SSL_CTX_config
    SSL_CTX_ct_is_enabled SSL_CTX_dane_clear_flags SSL_CTX_dane_enable SSL_CTX_dane_mtype_set
    SSL_CTX_dane_set_flags SSL_CTX_enable_ct SSL_CTX_get0_CA_list SSL_CTX_get0_ctlog_store
    SSL_CTX_get0_param SSL_CTX_get0_privatekey SSL_CTX_get0_security_ex_data SSL_CTX_get_ciphers
    SSL_CTX_get_client_cert_cb SSL_CTX_get_default_passwd_cb SSL_CTX_get_default_passwd_cb_userdata
    SSL_CTX_get_info_callback SSL_CTX_get_keylog_callback SSL_CTX_get_num_tickets
    SSL_CTX_get_quiet_shutdown SSL_CTX_get_record_padding_callback_arg
    SSL_CTX_get_recv_max_early_data SSL_CTX_get_security_callback SSL_CTX_get_ssl_method
    SSL_CTX_has_client_custom_ext SSL_CTX_load_verify_store SSL_CTX_new_ex SSL_CTX_sess_get_get_cb
    SSL_CTX_sess_get_new_cb SSL_CTX_sess_get_remove_cb SSL_CTX_sessions SSL_CTX_set1_param
    SSL_CTX_set_async_callback SSL_CTX_set_async_callback_arg SSL_CTX_set_block_padding
    SSL_CTX_set_client_cert_engine SSL_CTX_set_ct_validation_callback SSL_CTX_set_ctlog_list_file
    SSL_CTX_set_default_ctlog_list_file SSL_CTX_set_default_verify_dir
    SSL_CTX_set_default_verify_file SSL_CTX_set_default_verify_store SSL_CTX_set_generate_session_id
    SSL_CTX_set_num_tickets SSL_CTX_set_purpose SSL_CTX_set_recv_max_early_data
    SSL_CTX_set_session_ticket_cb SSL_CTX_set_srp_cb_arg SSL_CTX_set_srp_client_pwd_callback
    SSL_CTX_set_srp_password SSL_CTX_set_srp_strength SSL_CTX_set_srp_username
    SSL_CTX_set_srp_username_callback SSL_CTX_set_srp_verify_param_callback SSL_CTX_set_ssl_version
    SSL_CTX_set_tlsext_max_fragment_length SSL_CTX_set_tlsext_ticket_key_evp_cb SSL_CTX_set_trust
    SSL_CTX_use_PrivateKey_ASN1 SSL_CTX_use_RSAPrivateKey SSL_CTX_use_RSAPrivateKey_ASN1
    SSL_CTX_use_RSAPrivateKey_file SSL_CTX_use_cert_and_key SSL_CTX_use_certificate_ASN1
    SSL_CTX_use_psk_identity_hint SSL_CTX_use_serverinfo SSL_CTX_use_serverinfo_ex
    SSL_CTX_use_serverinfo_file SSL_SESSION_dup SSL_SESSION_get0_cipher SSL_SESSION_get0_id_context
    SSL_SESSION_get0_peer SSL_SESSION_get0_ticket_appdata SSL_SESSION_get_ex_data
    SSL_SESSION_get_master_key SSL_SESSION_get_max_early_data SSL_SESSION_get_max_fragment_length
    SSL_SESSION_get_protocol_version SSL_SESSION_get_ticket_lifetime_hint SSL_SESSION_has_ticket
    SSL_SESSION_is_resumable SSL_SESSION_new SSL_SESSION_print SSL_SESSION_print_fp
    SSL_SESSION_print_keylog SSL_SESSION_set1_alpn_selected SSL_SESSION_set1_hostname
    SSL_SESSION_set1_id SSL_SESSION_set1_id_context SSL_SESSION_set1_master_key
    SSL_SESSION_set1_ticket_appdata SSL_SESSION_set_cipher SSL_SESSION_set_ex_data
    SSL_SESSION_set_max_early_data SSL_SESSION_set_protocol_version SSL_SESSION_set_time
    SSL_SRP_CTX_free SSL_SRP_CTX_init SSL_add1_host SSL_add1_to_CA_list SSL_add_client_CA
    SSL_add_dir_cert_subjects_to_stack SSL_add_store_cert_subjects_to_stack SSL_alloc_buffers
    SSL_bytes_to_cipher_list SSL_callback_ctrl SSL_check_chain SSL_clear
    SSL_client_hello_get0_ciphers SSL_client_hello_get0_compression_methods
    SSL_client_hello_get0_legacy_version SSL_client_hello_get0_random
    SSL_client_hello_get0_session_id SSL_client_hello_get1_extensions_present SSL_client_hello_isv2
    SSL_client_version SSL_config SSL_copy_session_id SSL_ct_is_enabled SSL_dane_clear_flags
    SSL_dane_enable SSL_dane_set_flags SSL_dane_tlsa_add SSL_dup SSL_enable_ct
    SSL_export_keying_material SSL_export_keying_material_early SSL_extension_supported
    SSL_free_buffers SSL_get0_CA_list SSL_get0_dane SSL_get0_peer_CA_list SSL_get0_peer_certificate
    SSL_get0_peer_scts SSL_get0_peername SSL_get0_security_ex_data SSL_get1_supported_ciphers
    SSL_get_all_async_fds SSL_get_async_status SSL_get_changed_async_fds SSL_get_cipher_list
    SSL_get_client_ciphers SSL_get_client_random SSL_get_current_compression
    SSL_get_current_expansion SSL_get_default_passwd_cb SSL_get_default_passwd_cb_userdata
    SSL_get_default_timeout SSL_get_early_data_status SSL_get_finished SSL_get_info_callback
    SSL_get_max_early_data SSL_get_num_tickets SSL_get_peer_finished SSL_get_peer_signature_type_nid
    SSL_get_pending_cipher SSL_get_privatekey SSL_get_psk_identity SSL_get_psk_identity_hint
    SSL_get_quiet_shutdown SSL_get_read_ahead SSL_get_record_padding_callback_arg
    SSL_get_recv_max_early_data SSL_get_security_callback SSL_get_selected_srtp_profile
    SSL_get_server_random SSL_get_shared_ciphers SSL_get_shared_sigalgs SSL_get_sigalgs
    SSL_get_signature_type_nid SSL_get_srp_N SSL_get_srp_g SSL_get_srtp_profiles SSL_get_ssl_method
    SSL_get_state SSL_group_to_name SSL_has_matching_session_id SSL_has_pending SSL_in_before
    SSL_is_dtls SSL_key_update SSL_load_client_CA_file_ex SSL_new_session_ticket SSL_peek_ex
    SSL_read_early_data SSL_read_ex
    SSL_renegotiate_pending SSL_set0_tmp_dh_pkey SSL_set1_host SSL_set1_param SSL_set_async_callback
    SSL_set_async_callback_arg SSL_set_block_padding SSL_set_ciphersuites
    SSL_set_ct_validation_callback SSL_set_generate_session_id SSL_set_max_early_data
    SSL_set_num_tickets SSL_set_purpose SSL_set_record_padding_callback SSL_set_recv_max_early_data
    SSL_set_rfd SSL_set_session_secret_cb SSL_set_session_ticket_ext SSL_set_session_ticket_ext_cb
    SSL_set_srp_server_param SSL_set_srp_server_param_pw SSL_set_ssl_method
    SSL_set_tlsext_max_fragment_length SSL_set_trust SSL_set_wfd SSL_srp_server_param_with_username
    SSL_test_functions SSL_up_ref SSL_use_PrivateKey_ASN1 SSL_use_PrivateKey_file
    SSL_use_RSAPrivateKey SSL_use_RSAPrivateKey_ASN1 SSL_use_RSAPrivateKey_file SSL_use_cert_and_key
    SSL_use_certificate_ASN1 SSL_use_certificate_chain_file SSL_use_certificate_file
    SSL_use_psk_identity_hint SSL_verify_client_post_handshake SSL_waiting_for_async SSL_want
    SSL_write_early_data SSL_write_ex TLSv1_1_client_method TLSv1_1_method TLSv1_1_server_method
    TLSv1_2_client_method TLSv1_2_method TLSv1_2_server_method TLSv1_client_method TLSv1_method
    TLSv1_server_method
}

fail_with! {
    -1;
    SSL_sendfile SSL_get_fd SSL_get_rfd SSL_get_wfd SSL_stateless DTLSv1_listen
    SSL_get0_dane_authority SSL_get0_dane_tlsa SSL_get_servername_type SSL_get_key_update_type
}

fail_with! {
    1;
    SSL_CTX_set_tlsext_use_srtp SSL_set_tlsext_use_srtp SSL_COMP_add_compression_method
}

fail_with! {
    c"unknown".as_ptr() as isize;
    SSL_alert_desc_string_long SSL_alert_type_string_long SSL_alert_desc_string
    SSL_alert_type_string SSL_rstate_string SSL_rstate_string_long
}

complain! {
    BIO_ssl_shutdown DTLS_set_timer_cb SSL_CONF_CTX_set_ssl SSL_CTX_flush_sessions
    SSL_CTX_set0_CA_list SSL_CTX_set0_ctlog_store SSL_CTX_set0_security_ex_data
    SSL_CTX_set1_cert_store SSL_CTX_set_allow_early_data_cb SSL_CTX_set_cert_store
    SSL_CTX_set_cookie_generate_cb SSL_CTX_set_cookie_verify_cb SSL_CTX_set_default_read_buffer_len
    SSL_CTX_set_keylog_callback SSL_CTX_set_msg_callback SSL_CTX_set_next_proto_select_cb
    SSL_CTX_set_next_protos_advertised_cb SSL_CTX_set_not_resumable_session_callback
    SSL_CTX_set_post_handshake_auth SSL_CTX_set_psk_client_callback
    SSL_CTX_set_psk_find_session_callback SSL_CTX_set_psk_server_callback
    SSL_CTX_set_psk_use_session_callback SSL_CTX_set_record_padding_callback
    SSL_CTX_set_record_padding_callback_arg SSL_CTX_set_security_callback SSL_CTX_set_security_level
    SSL_CTX_set_stateless_cookie_generate_cb SSL_CTX_set_stateless_cookie_verify_cb
    SSL_CTX_set_tmp_dh_callback SSL_SESSION_get0_alpn_selected SSL_SESSION_get0_ticket
    SSL_add_ssl_module SSL_certs_clear SSL_get0_next_proto_negotiated SSL_set0_CA_list SSL_set0_rbio
    SSL_set0_security_ex_data SSL_set0_wbio SSL_set_allow_early_data_cb SSL_set_cert_cb
    SSL_set_client_CA_list SSL_set_debug SSL_set_default_passwd_cb
    SSL_set_default_passwd_cb_userdata SSL_set_default_read_buffer_len SSL_set_hostflags
    SSL_set_msg_callback SSL_set_not_resumable_session_callback SSL_set_post_handshake_auth
    SSL_set_psk_client_callback SSL_set_psk_find_session_callback SSL_set_psk_server_callback
    SSL_set_psk_use_session_callback SSL_set_read_ahead SSL_set_record_padding_callback_arg
    SSL_set_security_callback SSL_set_security_level SSL_set_tmp_dh_callback SSL_trace
}
